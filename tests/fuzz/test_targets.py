"""The fuzzer is run by hand, so this keeps its targets in sync with the parsers."""

import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_truncated_seed_is_parsed_or_rejected(name):
    target, seeds = TARGETS[name]
    assert seeds
    for seed in seeds:
        for length in range(len(seed), -1, -(len(seed) // 10 + 1)):
            target(seed[:length])
