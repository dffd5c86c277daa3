"""Training examples: the package's own model-labelled prompts, and those of a labelled file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files
from random import Random

from steproute_services.classification.prompt_files import LabelledPrompt
from steproute_services.classification.steps.lexicon import TOKEN_BY_WORD, VERB_TOKENS
from steproute_services.classification.steps.model import CLASSES, FORMATTER, NONE
from steproute_services.classification.steps.tools import split_definitions
from steproute_services.classification.training.fit import Example

_FRAMES_PER_PROMPT = 3
_MAX_GENERIC_SYSTEM_CHARS = 90
_MAX_GROUP_WEIGHT = 3.0
_TOOL_REQUEST_WEIGHT = 0.3
_BUILTIN_WEIGHT = 2.0
_REQUEST_PREFIXES = (
    "Please ",
    "Can you ",
    "Could you please ",
    "I need you to ",
    "Hi! ",
    "Your task is to ",
    "Now ",
    "Help me ",
)
_PREAMBLES = ("You are a helpful assistant.\n", "# Instructions\n", "Thanks. ", "I'm a bit short of time today. ")
_SUFFIXES = ("\nBe concise.", "\nRespond in JSON.", "\nThanks!", "\nDo not explain.", "\nAnswer:", "\nOutput:")


def _read_resource_lines(name: str) -> list[str]:
    return [line.replace("\\n", "\n") for line in files(__package__).joinpath(name).read_text("utf-8").splitlines()]


def generate_builtin_examples() -> Iterator[Example]:
    """Yield variants of each packaged prompt, with placeholders filled by text rich in other classes' keywords."""
    random = Random(0)
    prompts = {step_class: _read_resource_lines(f"prompts/{step_class}.txt") for step_class in CLASSES}
    requests = [line for lines in prompts.values() for line in lines if "{" not in line and not line.startswith("You")]
    values_by_placeholder = {
        "{text}": _read_resource_lines("passages.txt"),
        "{code}": _read_resource_lines("snippets.txt"),
        "{request}": requests,
    }
    frames = _read_resource_lines("frames.txt")
    for step_class, lines in prompts.items():
        for line in lines:
            variants = _generate_variants(line, frames, random)
            for text in variants:
                for placeholder, choices in values_by_placeholder.items():
                    while placeholder in text:
                        text = text.replace(placeholder, random.choice(choices), 1)
                yield Example(text, step_class, line, _BUILTIN_WEIGHT / len(variants))


def _generate_variants(line: str, frames: list[str], random: Random) -> list[str]:
    """Return `line` with random prefixes, suffixes, layouts and surrounding `frames`."""
    request, _, content = line.partition("\n")
    variants = [line, line, random.choice(_PREAMBLES) + line, line + random.choice(_SUFFIXES)]
    if "{" not in line:
        variants.append(line + "\n\n{text}")
    elif "{" not in request and content in ("{text}", "{code}"):
        variants += [f"{request.removesuffix('.')}: {content}", f"{content}\n\n{request}"]
    if TOKEN_BY_WORD.get(line.split()[0].lower().encode(), 0) in VERB_TOKENS:
        variants.append(random.choice(_REQUEST_PREFIXES) + line)
        if "{" not in request:
            sampled_frames = random.sample(frames, _FRAMES_PER_PROMPT)
            variants += [
                frame.replace("{order}", request).replace("{material}", content or "{text}") for frame in sampled_frames
            ]
    return variants


def convert_to_examples(prompts: Sequence[LabelledPrompt]) -> Iterator[Example]:
    """Yield training examples for `prompts`, weighted so that a group with many rows does not dominate."""
    sizes = Counter(prompt.group for prompt in prompts)
    for prompt in prompts:
        sample = prompt.to_sample()
        system, text = sample.system_text, sample.user_text
        size = sizes[prompt.group]
        if sample.tools_text or split_definitions(system)[1]:
            # The label comes from the tools, which the model does not read. Without them, the class is `none`.
            if prompt.step_class == FORMATTER:
                yield Example(text, NONE, prompt.group, _TOOL_REQUEST_WEIGHT)
            continue
        if len(system) > _MAX_GENERIC_SYSTEM_CHARS:
            text = f"{system}\n\n{text}"
        yield Example(text, prompt.step_class, prompt.group, min(size**0.3, _MAX_GROUP_WEIGHT) / size)
