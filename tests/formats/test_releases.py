"""A data directory written by each release opens without loss."""

import tarfile
from pathlib import Path

import pytest
import yaml

from steproute.policy.v1.policy_pb2 import ListBudgetUsageRequest
from steproute.policy.v1.policy_pb2_grpc import PolicyServiceStub
from steproute.router.v1.router_pb2 import DecideRequest
from steproute.router.v1.router_pb2_grpc import RouterServiceStub
from steproute_services.common.encryption import decrypt_credential
from tests.formats.scenario import CREDENTIAL
from tests.harness import start_mesh, wait_until

KEY = f"sr-test-{0:032}"


@pytest.mark.parametrize("release", ["0.1.0"])
async def test_keys_settings_records_spend_and_learned_state_are_preserved(release, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"{release}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    step = {"agent": "clerk", "step": {"id": "filing", "mode": "STEP_MODE_DISCOVER"}}
    request = DecideRequest(prompt={"messages": [{"role": "ROLE_USER", "text": "File this."}]}, annotations=step)

    async with start_mesh(yaml.safe_load((tmp_path / "steproute.yaml").read_text()), tmp_path) as started:
        workspace = started.node.snapshots.current.get_workspace("acme").config
        assert [policy.name for policy in workspace.policies] == ["kept"]
        assert (
            decrypt_credential(started.node.settings.sealing_key, workspace.providers[0].sealed_api_key) == CREDENTIAL
        )

        (budget,) = (
            await started.create_stub(PolicyServiceStub, KEY).ListBudgetUsage(ListBudgetUsageRequest())
        ).budgets
        # The two calls below, and the first one's probe and judge.
        assert budget.spent_nano_usd == 2_640_000
        assert await started.run_sql("SELECT sum(cost_usd) AS spent FROM explorations") == [{"spent": 0.00132}]
        assert await started.run_sql("SELECT agent, model, cost_usd FROM calls ORDER BY time") == [
            {"agent": "clerk", "model": "large", "cost_usd": 0.0012},
            {"agent": "latecomer", "model": "small", "cost_usd": 0.00012},
        ]
        assert await started.run_sql("SELECT verdict FROM outcomes") == [{"verdict": "accepted"}]

        async def is_pinned_model_served():
            return (await started.create_stub(RouterServiceStub, KEY).Decide(request)).routing.model == "small"

        await wait_until(is_pinned_model_served)
