"""The thinking budgets that discovery tests for a configured model."""

import pytest

from steproute.common.v1.routing_pb2 import Target
from steproute_services.common.snapshot import Snapshot
from steproute_services.routing.thinking_budgets import list_thinking_budgets
from tests.harness.config import compile_document

AZURE = {"name": "azure", "kind": "azure", "base_url": "https://acme.openai.azure.com"}


def list_budgets(**model):
    document = {"workspaces": [{"name": "acme", "providers": [AZURE], "models": [{"provider": "azure", **model}]}]}
    view = Snapshot(compile_document(document)).get_workspace("acme")
    return list_thinking_budgets(view, Target(model=model["name"]), has_reasoned=False)


@pytest.mark.parametrize(
    ("base_model", "has_budgets"), [("gpt-6-luna", True), ("claude-sonnet-5-5", True), ("gpt-4o", False)]
)
def test_base_model_determines_the_budgets(base_model, has_budgets):
    budgets = list_budgets(name="prod", base_model=base_model)
    assert budgets == list_budgets(name=base_model)
    assert bool(budgets) is has_budgets
