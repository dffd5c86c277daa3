"""No apply or restart undoes a change that its author has not seen."""

import copy
import tarfile
from pathlib import Path

import httpx
import pytest
import yaml

from steproute.admin.v1 import admin_pb2 as pb
from steproute.admin.v1.admin_pb2_grpc import AdminServiceStub
from steproute_services.common.errors import SteprouteError
from steproute_services.common.snapshot import hash_secret
from steproute_services.config.loader import from_document
from tests.harness import start_mesh
from tests.harness.admin import CONFIG, apply_config, edit_config, get_selected_model
from tests.harness.meshes import run_steproute
from tests.system.launcher import launch_steproute

RESTRICTION = {"name": "private", "allow_providers": ["local"]}
BUDGET = {"name": "monthly", "limit_usd": "10"}
NEW_SECRET = "sr-another-secret"


@pytest.fixture
async def gateway(tmp_path):
    async with start_mesh(CONFIG, tmp_path) as running:
        running.root = running.create_stub(AdminServiceStub)
        yield running


async def add_console_entries(gateway):
    admin = gateway.create_stub(AdminServiceStub)
    await admin.SaveEntry(pb.SaveEntryRequest(policy=RESTRICTION))
    await admin.SaveEntry(pb.SaveEntryRequest(budget=BUDGET))


async def get_workspace(gateway):
    return await gateway.create_stub(AdminServiceStub).GetWorkspace(pb.GetWorkspaceRequest())


async def get_rule_names(gateway):
    saved = (await get_workspace(gateway)).saved
    return [entry.name for entry in (*saved.policies, *saved.budgets)]


def with_price(config, input_price):
    config = copy.deepcopy(config)
    config["workspaces"][0]["models"][0]["usd_per_mtok"] = {"input": input_price, "output": 2}
    return config


def get_app_variable(gateway):
    return gateway.config["workspaces"][0]["keys"][2]["secret_env"]


async def apply_file(gateway, config, *options, env=None):
    gateway.config_file.write_text(yaml.safe_dump(config))
    environment = {**gateway.environment, "STEPROUTE_DATA_DIR": str(gateway.data_dir), **(env or {})}
    return await run_steproute("apply", gateway.config_file, *options, env=environment)


async def test_apply_prints_a_diff_and_keeps_console_entries_unless_pruned(gateway):
    await add_console_entries(gateway)
    expected_diff = '~ workspaces[acme].models[small].usd_per_mtok.input: "1" -> "3"'

    for options, expected_version in ((["--dry-run"], 3), ([], 4)):
        lines = (await apply_file(gateway, with_price(gateway.config, 3), *options)).stdout.splitlines()
        assert lines[:3] == [
            expected_diff,
            "Kept: workspaces[acme].policies[private] was created elsewhere.",
            "Kept: workspaces[acme].budgets[monthly] was created elsewhere.",
        ]
        assert (await get_workspace(gateway)).version == expected_version
        assert await get_rule_names(gateway) == ["private", "monthly"]

    pruned = await apply_file(gateway, with_price(gateway.config, 3), "--prune")
    assert '- workspaces[acme].budgets[monthly]: {"name":"monthly","limit_usd":"10"}' in pruned.stdout
    assert await get_rule_names(gateway) == []


async def test_a_conflict_is_rejected_by_name_and_overwrite_keeps_other_entries(gateway):
    await add_console_entries(gateway)
    await gateway.root.UpdateSettings(pb.UpdateSettingsRequest(settings={"focus": "cost"}))

    rejected = await apply_file(gateway, edit_config(gateway, focus="quality"))
    assert rejected.returncode == 1
    assert 'workspaces[acme].focus was set to "cost" elsewhere' in rejected.stderr
    assert "--overwrite" in rejected.stderr
    assert (await get_workspace(gateway)).saved.focus == "cost"

    await apply_file(gateway, edit_config(gateway, focus="quality"), "--overwrite")
    assert (await get_workspace(gateway)).saved.focus == "quality"
    assert await get_rule_names(gateway) == ["private", "monthly"]


async def test_dropping_a_model_that_a_console_policy_uses_is_a_conflict(gateway):
    await gateway.root.SaveEntry(pb.SaveEntryRequest(policy={"name": "best", "force_model": "large"}))

    with pytest.raises(SteprouteError, match=r"policies\[best\]\.force_model: there is no model 'large'") as rejected:
        await apply_config(gateway, edit_config(gateway, models=CONFIG["workspaces"][0]["models"][:1]))
    assert rejected.value.reason_name == "CONFLICT"


async def test_a_duplicate_name_is_not_hidden_by_the_merge(gateway):
    await add_console_entries(gateway)

    with pytest.raises(SteprouteError, match="'twin' is used twice"):
        await apply_config(gateway, edit_config(gateway, policies=[{"name": "twin"}, {"name": "twin", "block": True}]))


async def test_each_file_drops_only_its_own_entries(gateway):
    await apply_config(gateway, edit_config(gateway, policies=[RESTRICTION]), path="/security/steproute.yaml")
    await apply_config(gateway, edit_config(gateway, budgets=[BUDGET]), path="/finance/steproute.yaml")
    await apply_config(gateway, {"workspaces": [{"name": "other"}]}, path="/other/steproute.yaml")
    assert await get_rule_names(gateway) == ["private", "monthly"]

    await apply_config(gateway, gateway.config, path="/security/steproute.yaml")
    assert await get_rule_names(gateway) == ["monthly"]
    assert (await gateway.root.WhoAmI(pb.WhoAmIRequest())).workspaces == ["acme", "other"]


async def test_a_copy_of_an_older_file_does_not_undo_a_newer_files_edit(gateway):
    await apply_config(gateway, with_price(gateway.config, 3), source="prices.yaml")
    await apply_config(gateway, edit_config(gateway, budgets=[BUDGET]), source="budgets.yaml")

    saved = (await get_workspace(gateway)).saved
    assert (saved.models[0].usd_per_mtok.input, saved.budgets[0].name) == ("3", "monthly")


@pytest.mark.parametrize("revision_count", [1, 5])
async def test_stale_checkout_does_not_undo_later_revisions(gateway, revision_count):
    stale = edit_config(gateway, policies=[RESTRICTION | {"when": {"task_type": "code"}}])
    await apply_config(gateway, stale, path="/first/steproute.yaml")
    for index in range(revision_count):
        await apply_config(
            gateway, with_price(edit_config(gateway, policies=[RESTRICTION]), 3 + index), path="/first/steproute.yaml"
        )
    stale["workspaces"][0]["budgets"] = [BUDGET]

    await apply_config(gateway, stale, path="/second/steproute.yaml")

    saved = (await get_workspace(gateway)).saved
    assert not saved.policies[0].when.task_type
    assert (saved.models[0].usd_per_mtok.input, saved.budgets[0].name) == (str(2 + revision_count), "monthly")


async def test_many_revisions_do_not_evict_the_merge_base_of_another_file(gateway):
    await apply_config(gateway, edit_config(gateway, budgets=[BUDGET]), path="/first/steproute.yaml")
    for price in range(2, 20):
        await apply_config(gateway, with_price(gateway.config, price), path="/second/steproute.yaml")

    await apply_config(gateway, gateway.config, path="/first/steproute.yaml")

    assert await get_rule_names(gateway) == []


async def test_an_apply_does_not_undo_a_rollback_unless_it_overwrites(gateway):
    config = edit_config(gateway, policies=[{"name": "closed", "block": True}])
    await apply_config(gateway, config)
    await gateway.root.Rollback(pb.RollbackRequest())

    assert "policies[closed] was removed elsewhere" in (await apply_config(gateway, config)).notes[0]
    assert await get_selected_model(gateway) == "small"
    await apply_config(gateway, config, overwrite=True)
    assert await get_selected_model(gateway) == "BLOCKED"


async def test_a_restart_merges_an_edited_file_and_rejects_a_conflict(tmp_path):
    async with start_mesh(CONFIG, tmp_path) as running:
        await add_console_entries(running)
    async with start_mesh(with_price(CONFIG, 3), tmp_path) as running:
        assert await get_rule_names(running) == ["private", "monthly"]
        assert (await get_workspace(running)).saved.models[0].usd_per_mtok.input == "3"

    with pytest.raises(SteprouteError, match=r"budgets\[monthly\] was created elsewhere"):
        async with start_mesh(
            edit_config(running, budgets=[BUDGET | {"limit_usd": 99}]), tmp_path, env=running.environment
        ):
            pass


async def test_a_released_data_directory_gets_its_base_from_the_history(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "formats/0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    config = yaml.safe_load((tmp_path / "steproute.yaml").read_text())
    assert config["workspaces"][0].pop("budgets")

    async with start_mesh(with_price(config, 3), tmp_path) as running:
        workspace = running.node.snapshots.current.get_workspace("acme").config

    assert [policy.name for policy in workspace.policies] == ["kept"]
    assert not workspace.budgets
    assert workspace.models[0].prices.rates.input == 3_000_000_000
    assert workspace.providers[0].sealed_api_key


async def test_a_secret_changes_only_with_rotate_keys_and_a_rollback_restores_it(gateway):
    environment = {get_app_variable(gateway): NEW_SECRET}

    async def get_results():
        return [await get_selected_model(gateway, secret) for secret in (gateway.keys["app"], NEW_SECRET)]

    rejected = await apply_file(gateway, gateway.config, "--prune", env=environment)
    assert rejected.returncode == 1
    assert f"acme/app, from the variable {get_app_variable(gateway)}" in rejected.stderr
    assert "--rotate-keys" in rejected.stderr
    assert await get_results() == ["small", "INVALID_KEY"]

    rotated = await apply_file(gateway, gateway.config, "--rotate-keys", env=environment)
    assert rotated.stdout == "~ the secret of the key acme/app\nSaved as version 2.\n"
    assert await get_results() == ["INVALID_KEY", "small"]

    await gateway.root.Rollback(pb.RollbackRequest())
    assert await get_results() == ["small", "INVALID_KEY"]
    await gateway.root.Rollback(pb.RollbackRequest(version=2))
    assert await get_results() == ["INVALID_KEY", "small"]


async def test_renaming_a_keys_variable_needs_rotate_keys_only_if_the_secret_differs(gateway):
    config = copy.deepcopy(gateway.config)
    config["workspaces"][0]["keys"][2]["secret_env"] = "RENAMED"

    with pytest.raises(SteprouteError, match="--rotate-keys"):
        await apply_config(gateway, config, secret_sha256={"RENAMED": hash_secret(NEW_SECRET)})
    await apply_config(gateway, config, secret_sha256={"RENAMED": hash_secret(gateway.keys["app"])})
    assert await get_selected_model(gateway, gateway.keys["app"]) == "small"


@pytest.mark.parametrize("method", ["RevokeKey", "RotateKey"])
async def test_a_rollback_restores_no_secret_from_before_a_revocation_or_rotation(gateway, method):
    hashes = {get_app_variable(gateway): hash_secret(NEW_SECRET)}
    await apply_config(gateway, gateway.config, secret_sha256=hashes, rotate_keys=True)
    await getattr(gateway.root, method)(getattr(pb, f"{method}Request")(name="app"))

    for version in (1, 2):
        await gateway.root.Rollback(pb.RollbackRequest(version=version))
        assert [await get_selected_model(gateway, secret) for secret in (gateway.keys["app"], NEW_SECRET)] == [
            "INVALID_KEY"
        ] * 2


async def test_a_restart_with_another_secret_is_rejected(tmp_path):
    async with start_mesh(CONFIG, tmp_path) as running:
        environment = {get_app_variable(running): NEW_SECRET}

    with pytest.raises(SteprouteError, match=r"(?s)acme/app.*--rotate-keys"):
        async with start_mesh(CONFIG, tmp_path, env=environment):
            pass
    async with start_mesh(
        CONFIG, tmp_path, processes=True, env=environment | {"STEPROUTE_ROTATE_KEYS": "1"}
    ) as running:
        assert await get_selected_model(running, NEW_SECRET) == "small"
        await running.create_stub(AdminServiceStub).Rollback(pb.RollbackRequest())
    async with start_mesh(CONFIG, tmp_path, env=environment) as running:
        assert await get_selected_model(running, running.keys["app"]) == "small"


async def test_a_stored_credential_is_deleted_only_with_rotate_keys_and_a_rollback_restores_it(gateway):
    await gateway.root.ConnectProvider(pb.ConnectProviderRequest(provider={"name": "local"}, api_key="sk-stored"))
    config = copy.deepcopy(gateway.config)
    config["workspaces"][0]["providers"][0]["base_url"] = "http://127.0.0.1:10/v1"

    with pytest.raises(SteprouteError, match=r"(?s)stored credential.*acme/local.*--rotate-keys"):
        await apply_config(gateway, config)
    assert (
        "- the stored credential of the provider acme/local"
        in (await apply_config(gateway, config, rotate_keys=True)).diff
    )
    await gateway.root.Rollback(pb.RollbackRequest())
    assert (await get_workspace(gateway)).stored_credentials == ["local"]


async def test_a_near_miss_is_rejected_and_another_unknown_name_is_a_warning(gateway):
    rejected = await apply_file(gateway, edit_config(gateway, policies=[RESTRICTION | {"when": {"key": "ap"}}]))
    assert rejected.returncode == 1
    assert "steproute.yaml:" in rejected.stderr
    assert "there is no key 'ap'; did you mean 'app'?" in rejected.stderr
    with pytest.raises(SteprouteError, match="did you mean 'app'"):
        await gateway.root.SaveEntry(pb.SaveEntryRequest(budget=BUDGET | {"scope": "key", "subject": "App"}))

    applied = await apply_file(gateway, edit_config(gateway, policies=[RESTRICTION | {"when": {"team": "billing"}}]))
    assert "Warning: workspaces[acme].policies[private].when.team: there is no team 'billing'" in applied.stdout
    saved = await gateway.root.SaveEntry(pb.SaveEntryRequest(budget=BUDGET | {"scope": "key", "subject": "batch"}))
    (warning,) = saved.change.notes
    assert "there is no key 'batch'" in warning


async def test_a_stored_near_miss_blocks_no_edit_apply_or_restart(tmp_path):
    config = copy.deepcopy(CONFIG)
    config["workspaces"][0]["policies"] = [RESTRICTION | {"when": {"team": "suport"}}]
    async with start_mesh(config, tmp_path) as running:
        admin = running.create_stub(AdminServiceStub)
        await admin.CreateKey(pb.CreateKeyRequest(key={"name": "helpdesk", "team": "support"}))
        await admin.SaveEntry(pb.SaveEntryRequest(policy={"name": "private", "prefer": "cost"}, fields=["prefer"]))
        await admin.Apply(pb.ApplyRequest(config=from_document(edit_config(running, focus="cost"))))

    async with start_mesh(with_price(config, 3), tmp_path) as running:
        (warning,) = (await get_workspace(running)).notes
        assert "there is no team 'suport'; did you mean 'support'?" in warning


async def test_a_call_without_a_provider_names_the_cause_and_the_remedy(tmp_path):
    unset = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY"), "")
    async with (
        launch_steproute(tmp_path, "--in-process", env=unset) as running,
        httpx.AsyncClient(base_url=running.http_url, trust_env=False, timeout=60) as client,
    ):
        for model, expected_status in (("auto", 400), ("cap:balanced", 400), ("gpt-4o", 404)):
            body = {"model": model, "messages": [{"role": "user", "content": "Hello"}]}
            response = await client.post("/v1/chat/completions", json=body, headers={"x-api-key": running.first_key})

            assert response.status_code == expected_status
            assert "'default' has no provider" in response.json()["error"]["message"]
            assert "set OPENAI_API_KEY" in response.json()["error"]["message"]


async def test_a_file_for_the_first_workspace_replaces_its_automatic_providers(tmp_path):
    workspace = {**CONFIG["workspaces"][0], "name": "default", "keys": []}
    (file := tmp_path / "steproute.yaml").write_text(yaml.safe_dump({"workspaces": [workspace]}))
    environment = {"OPENAI_API_KEY": "sk-test", "OPENAI_BASE_URL": "http://127.0.0.1:9/v1"}

    async with launch_steproute(tmp_path, "--in-process", env=environment) as running:
        assert "- workspaces[default].providers[openai]" in (await running.run_cli("apply", file)).stdout
        (saved,) = yaml.safe_load((await running.run_cli("config", "show")).stdout)["workspaces"]

    assert [model["name"] for model in saved["models"]] == ["small", "large"]
    assert [key["name"] for key in saved["keys"]] == ["first"]


async def test_an_error_from_another_process_is_located_by_line(tmp_path):
    path = tmp_path / "invalid.yaml"
    path.write_text("workspaces:\n  - name: acme\n    focus: fastest\n")

    async with start_mesh(CONFIG, tmp_path, processes=True) as running:
        results = [await running.run_cli(command, path) for command in ("apply", "whatif")]

    for result in results:
        assert f"{path}:3: workspaces[acme].focus: " in result.stderr
