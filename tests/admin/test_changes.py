"""Configuration changes on a running mesh, by operators and workspace admins."""

import asyncio

import pytest
import yaml

from steproute.admin.v1 import admin_pb2 as pb
from steproute.admin.v1.admin_pb2_grpc import AdminServiceStub
from steproute_services.common.errors import SteprouteError
from steproute_services.common.snapshot import hash_secret
from tests.harness import start_mesh, wait_until
from tests.harness.admin import CONFIG, apply_config, edit_config, get_selected_model


@pytest.fixture
async def gateway(tmp_path):
    async with start_mesh(CONFIG, tmp_path) as running:
        running.root, running.lead = (
            running.create_stub(AdminServiceStub, running.keys[name]) for name in ("root", "lead")
        )
        yield running


async def get_error_reason(call):
    with pytest.raises(SteprouteError) as raised:
        await call
    return raised.value.reason_name


async def test_apply_takes_effect_immediately_and_each_rollback_goes_further_back(gateway):
    await apply_config(gateway, edit_config(gateway, policies=[{"name": "best", "force_model": "large"}]))
    assert await get_selected_model(gateway) == "large"
    await apply_config(gateway, edit_config(gateway, policies=[{"name": "closed", "block": True}]))
    created = await gateway.root.CreateKey(pb.CreateKeyRequest(key={"name": "later"}))
    assert await get_selected_model(gateway) == "BLOCKED"

    for expected in ("large", "small"):
        await gateway.root.Rollback(pb.RollbackRequest())
        assert await get_selected_model(gateway, created.secret) == expected
    assert await get_error_reason(gateway.root.Rollback(pb.RollbackRequest())) == "NOT_FOUND"


async def test_the_commands_apply_show_and_roll_back_and_a_bad_file_changes_nothing(gateway, tmp_path):
    file = tmp_path / "next.yaml"
    file.write_text(yaml.safe_dump(edit_config(gateway, policies=[{"name": "best", "force_model": "lrage"}])))
    rejected = await gateway.run_cli("apply", file)
    assert rejected.returncode == 1
    assert "next.yaml:" in rejected.stderr
    assert "did you mean 'large'" in rejected.stderr
    assert await get_selected_model(gateway) == "small"

    file.write_text(file.read_text().replace("lrage", "large"))
    assert "version 2" in (await gateway.run_cli("apply", file)).stdout
    file.write_text((await gateway.run_cli("config", "show")).stdout)
    assert "Nothing changed" in (await gateway.run_cli("apply", file)).stdout
    assert "Restored version 1" in (await gateway.run_cli("rollback")).stdout
    assert await get_selected_model(gateway) == "small"


async def test_a_new_key_needs_its_variable_on_the_server_or_the_client(gateway):
    config = edit_config(
        gateway, keys=[*gateway.config["workspaces"][0]["keys"], {"name": "new", "secret_env": "NEW_KEY"}]
    )
    with pytest.raises(SteprouteError, match="NEW_KEY is not set"):
        await apply_config(gateway, config)

    await apply_config(gateway, config, secret_sha256={"NEW_KEY": hash_secret("sent")})
    assert await get_selected_model(gateway, "sent") == "small"


async def test_a_revoked_key_stays_revoked_through_apply_and_rollback(gateway):
    await apply_config(gateway, edit_config(gateway, focus="cost"))
    await gateway.lead.RevokeKey(pb.RevokeKeyRequest(name="app"))
    assert await get_selected_model(gateway, gateway.keys["app"]) == "INVALID_KEY"

    await gateway.root.Rollback(pb.RollbackRequest())
    assert await get_selected_model(gateway, gateway.keys["app"]) == "INVALID_KEY"
    assert "was revoked" in " ".join((await apply_config(gateway, gateway.config)).notes)
    assert await get_selected_model(gateway, gateway.keys["app"]) == "INVALID_KEY"


async def test_rollback_restores_a_key_that_a_file_dropped(gateway):
    await apply_config(gateway, edit_config(gateway, keys=gateway.config["workspaces"][0]["keys"][:2]))
    assert await get_selected_model(gateway, gateway.keys["app"]) == "INVALID_KEY"

    await gateway.root.Rollback(pb.RollbackRequest())
    assert await get_selected_model(gateway, gateway.keys["app"]) == "small"


async def test_a_rotated_secret_works_only_through_its_overlap(gateway):
    rotated = await gateway.lead.RotateKey(pb.RotateKeyRequest(name="app", overlap_seconds=3))
    assert [await get_selected_model(gateway, key) for key in (gateway.keys["app"], rotated.secret)] == [
        "small",
        "small",
    ]

    async def is_old_secret_rejected():
        return await get_selected_model(gateway, gateway.keys["app"]) == "INVALID_KEY"

    await wait_until(is_old_secret_rejected)
    await apply_config(gateway, gateway.config)
    assert [await get_selected_model(gateway, key) for key in (gateway.keys["app"], rotated.secret)] == [
        "INVALID_KEY",
        "small",
    ]


async def test_a_workspace_admin_cannot_perform_operator_actions(gateway):
    lead = gateway.lead
    attempts = [
        lambda: lead.CreateKey(pb.CreateKeyRequest(key={"name": "up", "role": "Operator"})),
        lambda: lead.SaveEntry(pb.SaveEntryRequest(key={"name": "lead", "role": "operator"})),
        lambda: lead.SaveEntry(pb.SaveEntryRequest(key={"name": "root", "role": "caller"})),
        lambda: lead.RotateKey(pb.RotateKeyRequest(name="root")),
        lambda: lead.RevokeKey(pb.RevokeKeyRequest(name="root")),
        lambda: lead.ConnectProvider(pb.ConnectProviderRequest(provider={"name": "local", "kind": "openai"})),
        lambda: lead.ConnectProvider(pb.ConnectProviderRequest(provider={"name": "local", "base_url": "http://x/v1"})),
        lambda: lead.ConnectProvider(
            pb.ConnectProviderRequest(provider={"name": "mine", "kind": "openai", "api_key_env": "HOME"})
        ),
    ]

    assert [await get_error_reason(attempt()) for attempt in attempts] == ["FORBIDDEN"] * len(attempts)
    assert (await lead.GetWorkspace(pb.GetWorkspaceRequest())).version == 1


async def test_a_credential_is_encrypted_on_disk_and_dropped_when_base_url_changes(gateway):
    credential = "sk-do-not-show-this"
    await gateway.lead.ConnectProvider(pb.ConnectProviderRequest(provider={"name": "local"}, api_key=credential))
    await apply_config(gateway, edit_config(gateway, focus="cost"))
    response = await gateway.lead.GetWorkspace(pb.GetWorkspaceRequest())

    assert response.stored_credentials == ["local"]
    assert not response.effective.providers[0].sealed_api_key
    assert not any(key.secret_sha256 for key in response.effective.keys)
    for secret in (credential, gateway.key):
        assert not any(secret.encode() in file.read_bytes() for file in gateway.data_dir.glob("admin.db*"))

    moved = {"name": "local", "kind": "openai-compatible", "base_url": "http://127.0.0.1:10/v1"}
    await apply_config(gateway, edit_config(gateway, providers=[moved]), rotate_keys=True)
    assert not (await gateway.lead.GetWorkspace(pb.GetWorkspaceRequest())).stored_credentials


async def test_saving_some_settings_keeps_the_others(gateway):
    async def save_settings(**request):
        await gateway.lead.UpdateSettings(pb.UpdateSettingsRequest(**request))
        return (await gateway.lead.GetWorkspace(pb.GetWorkspaceRequest())).effective

    await save_settings(settings={"classifier": {"model": "large"}, "weights": {"cost": 0.5, "latency": 0.5}})
    effective = await save_settings(settings={"classifier": {"timeout_ms": 300}, "weights": {"quality": 1}})
    assert (effective.classifier.model, effective.classifier.timeout_ms) == ("large", 300)
    assert (effective.weights.cost, effective.weights.quality) == (0, 1)

    with pytest.raises(SteprouteError, match=r"must sum to 1\.00"):
        await save_settings(settings={"classifier": {"timeout_ms": 900}, "weights": {"cost": 0.5}})
    effective = await save_settings(reset=["classifier.model"])
    assert (effective.classifier.model, effective.classifier.timeout_ms) == ("", 300)


async def test_entries_are_saved_reordered_and_deleted_unless_referenced(gateway):
    for model in ("large", "small"):
        await gateway.lead.SaveEntry(pb.SaveEntryRequest(policy={"name": model, "force_model": model}))
    assert await get_selected_model(gateway) == "large"
    await gateway.lead.ReorderPolicies(pb.ReorderPoliciesRequest(names=["small", "large"]))
    assert await get_selected_model(gateway) == "small"
    assert await get_error_reason(gateway.lead.DeleteEntry(pb.DeleteEntryRequest(model="small"))) == "INVALID_CONFIG"

    for policy in ("large", "small"):
        await gateway.lead.DeleteEntry(pb.DeleteEntryRequest(policy=policy))
    await gateway.lead.SaveEntry(pb.SaveEntryRequest(model={"name": "small", "enabled": False}, fields=["enabled"]))
    assert await get_selected_model(gateway) == "large"


async def test_a_restart_keeps_changes_made_elsewhere_even_if_the_file_changed(tmp_path):
    async with start_mesh(CONFIG, tmp_path) as running:
        forced = pb.SaveEntryRequest(policy={"name": "best", "force_model": "large"})
        await running.create_stub(AdminServiceStub).SaveEntry(forced)
    async with start_mesh(CONFIG, tmp_path) as running:
        assert await get_selected_model(running) == "large"
    async with start_mesh(edit_config(running, focus="cost"), tmp_path, env=running.environment) as restarted:
        assert await get_selected_model(restarted, running.key) == "large"


async def test_admins_that_share_postgresql_lose_no_change(tmp_path, postgres):
    async with (
        start_mesh(CONFIG, tmp_path / "a", database=postgres) as first,
        start_mesh(CONFIG, tmp_path / "b", database=postgres) as second,
    ):
        admins = [item.create_stub(AdminServiceStub) for item in (first, second)] * 10
        saves = (
            admin.SaveEntry(pb.SaveEntryRequest(agent={"name": f"agent-{index}"})) for index, admin in enumerate(admins)
        )
        assert sorted(item.change.version for item in await asyncio.gather(*saves)) == list(range(2, 22))
        assert len((await admins[1].GetWorkspace(pb.GetWorkspaceRequest())).saved.agents) == 20

        await admins[0].RevokeKey(pb.RevokeKeyRequest(name="app"))

        async def is_rejected_by_other_replica():
            return await get_selected_model(second, second.keys["app"]) == "INVALID_KEY"

        await wait_until(is_rejected_by_other_replica, timeout=5)
