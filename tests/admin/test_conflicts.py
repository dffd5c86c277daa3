"""Edits that carry a `read_version`, after another edit has been saved."""

import random

import pytest
import pytest_asyncio

from steproute.admin.v1 import admin_pb2 as pb
from steproute.admin.v1.admin_pb2_grpc import AdminServiceStub
from steproute.admin.v1.document_pb2 import PolicyConfig
from steproute.common.v1.errors_pb2 import ERROR_REASON_CONFLICT
from steproute_services.common.errors import SteprouteError
from tests.harness import start_mesh

pytestmark = pytest.mark.asyncio(loop_scope="module")

PROVIDER = {"name": "local", "kind": "openai-compatible", "base_url": "http://127.0.0.1:9/v1"}
MODEL = {"name": "small", "provider": "local", "tier": "simple", "usd_per_mtok": {"input": "1", "output": "2"}}


def save_policy(name="a", fields=(), **values):
    return "SaveEntry", {"policy": {"name": name, **values}, "fields": fields}


def update_settings(**settings):
    return "UpdateSettings", {"settings": settings}


def set_credential(api_key):
    return "ConnectProvider", {"provider": {"name": "local"}, "api_key": api_key}


DELETE_POLICY = "DeleteEntry", {"policy": "a"}
DISCONNECT = "DisconnectProvider", {"name": "local"}
ROTATE = "RotateKey", {"name": "app"}
REVOKE = "RevokeKey", {"name": "app"}
CONFLICTS = {
    "focus: was changed": (update_settings(focus="cost"), update_settings(focus="quality")),
    "thinking: was changed": (update_settings(thinking="low"), ("UpdateSettings", {"reset": ["thinking"]})),
    "weights: was changed": (update_settings(weights={"cost": 1}), update_settings(weights={"quality": 1})),
    "policies[a].when.complexity_min: was changed": (
        save_policy(when={"complexity_min": 2}),
        save_policy(when={"complexity_min": 3}),
    ),
    "policies[a].cache: was changed": (save_policy(cache={}), save_policy(fields=["cache"])),
    "policies[a]: was deleted": (DELETE_POLICY, save_policy(block=True)),
    "policies[new]: was added": (save_policy("new", block=True), save_policy("new", prefer="cost")),
    "policies[a].block: was changed": (save_policy(block=True), DELETE_POLICY),
    "policies: the list or its order was changed": (
        ("ReorderPolicies", {"names": "bac"}),
        ("ReorderPolicies", {"names": "acb"}),
    ),
    "providers[local]: was deleted": (DISCONNECT, ("ConnectProvider", {"provider": PROVIDER})),
    "providers[other]: was added": (
        ("ConnectProvider", {"provider": PROVIDER | {"name": "other"}, "api_key": "sk-1"}),
        ("ConnectProvider", {"provider": PROVIDER | {"name": "other"}, "api_key": "sk-2"}),
    ),
    "providers[local].api_key: was changed": (set_credential("sk-1"), set_credential("sk-2")),
    "models[large]: was added": (("SaveEntry", {"model": MODEL | {"name": "large"}}), DISCONNECT),
    "keys[app].secret: was changed": (ROTATE, ROTATE),
    "keys[app].team: was changed": (("SaveEntry", {"key": {"name": "app", "team": "billing"}}), REVOKE),
}


class Workspace:
    def __init__(self, admin, name):
        self._admin, self._name = admin, name

    async def read(self):
        return await self._admin.GetWorkspace(pb.GetWorkspaceRequest(workspace=self._name))

    async def send(self, edit, read_version=0):
        method, values = edit
        request = getattr(pb, f"{method}Request")(workspace=self._name, read_version=read_version, **values)
        return await getattr(self._admin, method)(request)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def unused_workspaces(tmp_path_factory):
    def create_config(name, key):
        policies = [{"name": policy} for policy in "abc"]
        return {"name": name, "keys": [key], "providers": [PROVIDER], "models": [MODEL], "policies": policies}

    names = [f"team-{index}" for index in range(len(CONFLICTS) + 5)]
    configs = [create_config(name, {"name": "app"}) for name in names]
    config = {"workspaces": [create_config("home", {"name": "root", "role": "operator"}), *configs]}
    async with start_mesh(config, tmp_path_factory.mktemp("mesh")) as started:
        yield [Workspace(started.create_stub(AdminServiceStub, started.keys["root"]), name) for name in names]


@pytest.fixture
def workspace(unused_workspaces):
    return unused_workspaces.pop()


@pytest.mark.parametrize("expected", CONFLICTS)
async def test_stale_edit_is_rejected_by_field_and_succeeds_after_a_new_read(workspace, expected):
    first_edit, second_edit = CONFLICTS[expected]
    read_version = (await workspace.read()).version
    await workspace.send(first_edit, read_version)
    current = await workspace.read()

    with pytest.raises(SteprouteError) as raised:
        await workspace.send(second_edit, read_version)

    assert raised.value.reason == ERROR_REASON_CONFLICT
    assert str(raised.value).startswith(expected)
    assert await workspace.read() == current
    assert (await workspace.send(second_edit, current.version)).change.changed


async def test_edit_without_a_version_replaces_the_entry(workspace):
    await workspace.send(save_policy(block=True))
    await workspace.send(save_policy(prefer="cost"))

    assert (await workspace.read()).saved.policies[0] == PolicyConfig(name="a", prefer="cost")


async def test_unknown_version_is_a_conflict(workspace):
    with pytest.raises(SteprouteError, match="Version 999999 of this workspace is not stored") as raised:
        await workspace.send(save_policy(block=True), 999_999)

    assert raised.value.reason == ERROR_REASON_CONFLICT


async def test_random_stale_saves_merge_or_conflict_and_lose_no_change(workspace):
    choices = {
        "prefer": ["", "cost", "quality"],
        "max_cost_usd": ["", "1", "2"],
        "allow_providers": [[], ["local"]],
        "cache": [None, {}, {"ttl_seconds": 60}],
    }
    generator = random.Random(1)
    current = {name: values[0] for name, values in choices.items()}
    history, conflict_count = [((await workspace.read()).version, current)], 0

    for _ in range(60):
        read_version, base = generator.choice(history[-5:])
        name = generator.choice(list(choices))
        value = generator.choice([value for value in choices[name] if value != base[name]])
        edit = save_policy(**base | {name: value})
        if current[name] in (base[name], value):
            current = current | {name: value}
            history.append(((await workspace.send(edit, read_version)).change.version, current))
        else:
            conflict_count += 1
            with pytest.raises(SteprouteError, match=rf"policies\[a\]\.{name}: was changed"):
                await workspace.send(edit, read_version)
        assert (await workspace.read()).saved.policies[0] == PolicyConfig(name="a", **current)

    assert conflict_count
