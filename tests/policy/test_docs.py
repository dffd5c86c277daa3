import re
from pathlib import Path

import pytest
import yaml

from tests.cases import build_view

DOCS = Path(__file__).parents[2] / "docs"
EXAMPLES = [
    yaml.safe_load(example)
    for page in ("policies.md", "routing.md")
    for example in re.findall(r"```yaml\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: "+".join(example))
def test_the_manuals_examples_are_valid_settings(example):
    config = build_view(**example).config

    for field in example.keys() - {"focus"}:
        assert len(getattr(config, field)) == len(example[field])
