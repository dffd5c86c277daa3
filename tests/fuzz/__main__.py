"""Coverage-guided fuzzing of one parser: `python -m tests.fuzz TARGET -max_total_time=600`. Needs the `fuzz` group."""

import random
import sys
import tempfile
from pathlib import Path

import atheris
import orjson

from tests.wire.ingress.mutations import FORMAT_KEYWORDS, iter_containers

with atheris.instrument_imports(include=["steproute_services"]):
    from tests.fuzz.targets import TARGETS

EDGE_CASE_VALUES = [
    None,
    True,
    0,
    -1,
    2**32,
    2**63,
    1e308,
    0.5,
    "",
    "\0",
    "[DONE]",
    [],
    {},
    [None],
    [{}],
    *FORMAT_KEYWORDS.split(),
]


def mutate_json(data, max_size, seed):
    """Replace, move or remove one JSON value in most cases, because byte mutations rarely leave JSON valid."""
    rng = random.Random(seed)
    try:
        value, other = orjson.loads(data), orjson.loads(rng.choice([data, *seeds]))
        container, donor = (
            rng.choice([candidate for candidate in iter_containers(tree) if candidate]) for tree in (value, other)
        )
        key, donor_key = (
            rng.choice(list(candidate) if isinstance(candidate, dict) else range(len(candidate)))
            for candidate in (container, donor)
        )
        match rng.randrange(5):
            case 0:
                return atheris.Mutate(data, max_size)
            case 1:
                del container[key]
            case 2:
                container[key] = rng.choice(EDGE_CASE_VALUES)
            case 3:
                container[key] = donor[donor_key]
            case _:
                container[
                    rng.choice([donor_key, *FORMAT_KEYWORDS.split()]) if isinstance(container, dict) else slice(0)
                ] = [
                    donor[donor_key],
                    rng.choice(EDGE_CASE_VALUES),
                ][seed % 2]
        return orjson.dumps(value)[:max_size]
    except ValueError, TypeError, IndexError:
        return atheris.Mutate(data, max_size)


target, seeds = TARGETS[sys.argv[1]]
with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(seeds):
        Path(corpus, str(number)).write_bytes(seed)
    limits = ["-timeout=10", "-rss_limit_mb=1024", "-max_len=8192", f"-artifact_prefix=.cache/{sys.argv[1]}-"]
    atheris.Setup([sys.argv[0], corpus, *limits, *sys.argv[2:]], target, custom_mutator=mutate_json)
    atheris.Fuzz()
