"""The Models & providers page. Clouds and hosts are only configured: no test sends a request to one."""

import pytest
from playwright.async_api import expect

from steproute_services.providers.kinds import KIND_BY_NAME
from tests.console.page_object import fetch_saved_config, post_rpc
from tests.harness import wait_until

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def call_admin(gateway, method, workspace, **request):
    response = await post_rpc(gateway, f"admin.{method}", {"workspace": workspace, **request})
    assert response.is_success, response.text
    return response.json()


async def fetch_entry(gateway, workspace, list_name, name):
    """Return the entry as stored, with its header values and without unset fields."""
    workspaces = (await post_rpc(gateway, "admin.GetConfiguration")).json()["config"]["workspaces"]
    entries = next(config for config in workspaces if config["name"] == workspace)[list_name]
    entry = next(entry for entry in entries if entry["name"] == name)
    return {key: value for key, value in entry.items() if value not in ("", [], {})}


async def fill_last_row(console, row_label, values):
    row = console.get_by_role("group", row_label).last
    for label, value in values.items():
        await row.get_by_label(label, exact=True).fill(value)


async def test_operator_connects_each_cloud_and_edits_headers(sign_in, gateway):
    console = await sign_in("root", "models?workspace=bare&view=providers")
    for kind, label, values in (
        ("azure", "Base URL", {"Base URL": f"{gateway.simulated}/openai/v1"}),
        ("bedrock", "Region", {"Region": "eu-west-1"}),
        ("vertex", "Project", {"Project": "acme-prod", "Region": "global"}),
    ):
        await console.click_button("Connect a provider")
        await console.fill_fields({"Kind": kind, "API key": "fake-key"})
        await console.click_button("Connect")
        await console.expect_field_error(label, "is required")
        await console.submit_dialog("Connect", {"Base URL": gateway.simulated, **values})
    provider = {"name": "azure", "region": "eastus", "headers": {"X-Kept": "hidden-value", "x-old": "1"}}
    await call_admin(gateway, "ConnectProvider", "bare", provider=provider)
    await console.page.reload()

    await console.click_button("Edit azure")
    await console.get_by_role("button", "Remove header").last.click()
    await console.click_button("Add a header")
    await fill_last_row(console, "header", {"Header name": "Host", "Value": "2"})
    await console.click_button("Save")
    await expect(console.dialog).to_contain_text("Headers: host: is set by Steproute")
    await fill_last_row(console, "header", {"Header name": "x-new"})
    await console.submit_dialog("Save", {"Region": ""})

    assert await fetch_entry(gateway, "bare", "providers", "azure") == {
        "name": "azure",
        "kind": "azure",
        "base_url": f"{gateway.simulated}/openai/v1",
        "cloud_identity": False,
        "headers": {"X-Kept": "hidden-value", "x-new": "2"},
    }
    workspace = await call_admin(gateway, "GetWorkspace", "bare")
    assert workspace["stored_credentials"] == ["azure", "bedrock", "vertex"]
    assert "hidden-value" not in str(workspace)


async def test_workspace_admin_gets_every_kind_and_no_operator_setting(sign_in, gateway):
    console = await sign_in("rules/admin", "models?view=providers")
    await console.click_button("Connect a provider")
    await expect(console.get_field("Kind").locator("option")).to_have_text(list(KIND_BY_NAME))
    await console.submit_dialog("Connect", {"Kind": "groq", "API key": "fake-key"})
    await console.click_button("Connect a provider")
    await console.fill_fields({"Kind": "bedrock", "Region": "us-east-1"})
    for label in ("Base URL", "Credential variable", "Use the machine's own credential", "Headers", "Project"):
        await expect(console.get_field(label)).to_be_hidden()
    await console.click_button("Connect")
    await console.expect_field_error("API key", "is required")
    await console.submit_dialog("Connect", {"API key": "fake-key"})
    await console.click_button("Edit bedrock")
    await console.submit_dialog("Save", {"Region": "eu-west-1"})

    expected = {"name": "bedrock", "kind": "bedrock", "region": "eu-west-1", "cloud_identity": False}
    assert await fetch_entry(gateway, "rules", "providers", "bedrock") == expected
    assert (await fetch_entry(gateway, "rules", "providers", "groq"))["cloud_identity"] is False
    for request in (
        {"provider": {"name": "groq"}, "reset": ["cloud_identity"]},
        {"provider": {"name": "sim", "kind": "openai"}, "reset": ["base_url"]},
    ):
        assert (await post_rpc(gateway, "admin.ConnectProvider", request, key="rules/admin")).status_code == 403


async def test_model_edits_keep_the_fields_that_the_form_omits(sign_in, gateway):
    deployments = [{"provider": "sim", "upstream_id": "east", "usd_per_mtok": {"input": "1", "output": "2"}}]
    model = {"name": "pool", "maker": "acme", "enabled": False, "base_model": "gpt-4o", "deployments": deployments}
    await call_admin(gateway, "SaveEntry", "books", model=model)
    before = await fetch_entry(gateway, "books", "models", "pool")
    console = await sign_in("books/admin", "models")

    await console.click_button("Edit pool")
    await console.submit_dialog("Save", {"Tier": "medium"})
    assert await fetch_entry(gateway, "books", "models", "pool") == before | {"tier": "medium"}

    await console.click_button("Edit pool")
    await console.click_button("Add a deployment")
    await fill_last_row(console, "deployment", {"Upstream id": "west", "Weight": "0", "Tokens per minute": "0"})
    await console.click_button("Save")
    await expect(console.dialog).to_contain_text("Deployments, row 2: tokens_per_minute: must be from 1")
    await fill_last_row(console, "deployment", {"Tokens per minute": "5000"})
    await console.submit_dialog("Save", {"Add to Fallbacks": "sim-mini"})

    added = {"provider": "sim", "upstream_id": "west", "weight": 0, "tokens_per_minute": 5000}
    changes = {"tier": "medium", "deployments": [*before["deployments"], added], "fallbacks": ["sim-mini"]}
    assert await fetch_entry(gateway, "books", "models", "pool") == before | changes


async def test_new_model_shows_its_effective_capabilities_and_becomes_a_pool(sign_in, gateway):
    console = await sign_in("settings/admin", "models")
    await console.click_button("New model")
    await console.submit_dialog("Save", {"Name": "chat", "Base model": "gpt-3.5-turbo", "Upstream id": "chat-east"})
    expected = {"name": "chat", "base_model": "gpt-3.5-turbo", "provider": "sim", "upstream_id": "chat-east"}
    assert await fetch_entry(gateway, "settings", "models", "chat") == expected

    await console.click_button("Edit chat")
    await expect(console.get_field("tools")).to_be_checked()
    await console.submit_dialog("Save", {"vision": True, "json_mode": False, "Requests per minute": "60"})

    assert await fetch_entry(gateway, "settings", "models", "chat") == {
        "name": "chat",
        "base_model": "gpt-3.5-turbo",
        "capabilities": ["vision", "tools", "streaming"],
        "deployments": [{"provider": "sim", "upstream_id": "chat-east", "requests_per_minute": 60}],
    }


async def test_removal_names_and_links_each_dependent(sign_in, gateway):
    await call_admin(gateway, "SaveEntry", "learning", alias={"name": "drafting", "standard": ["sim-mini"]})
    await call_admin(gateway, "SaveEntry", "learning", policy={"name": "forced", "force_model": "sim-mini"})
    key = {"name": "admin", "model_map": [{"pattern": "old", "model": "cap:drafting"}]}
    await call_admin(gateway, "SaveEntry", "learning", key=key, fields=["model_map"])
    before = await fetch_saved_config(gateway, "learning")
    console = await sign_in("learning/admin")

    for view, verb, name, link, message in (
        ("models", "Remove", "sim-mini", "alias drafting", "used by the alias 'drafting', the policy 'forced'."),
        ("providers", "Disconnect", "sim", "policy forced", "used by the alias 'drafting', the policy 'forced'."),
        ("aliases", "Delete", "drafting", "key admin", "used by the key 'admin'."),
    ):
        await console.open(f"models?view={view}")
        await console.click_button(f"{verb} {name}")
        await console.click_button(verb)
        await expect(console.dialog).to_contain_text(message)
        await console.click_link(link)
        await expect(console.dialog).to_have_count(0)
        await expect(console.main).to_contain_text(link.split()[1])
    assert await fetch_saved_config(gateway, "learning") == before


async def test_request_drawer_names_the_deployment(sign_in, gateway):
    deployments = [{"provider": "sim", "upstream_id": "sim-mid"}]
    await call_admin(gateway, "SaveEntry", "rival", model={"name": "pool", "deployments": deployments})
    response = await gateway.http.post(
        "/v1/chat/completions",
        json={"model": "pool", "messages": [{"role": "user", "content": "Hello"}]},
        headers={"authorization": f"Bearer {gateway.keys['rival/admin']}"},
    )
    response.raise_for_status()

    async def is_recorded():
        return (await post_rpc(gateway, "analytics.ListCalls", key="rival/admin")).json().get("calls")

    await wait_until(is_recorded)
    console = await sign_in("rival/admin", "observability")
    await console.main.locator("a.row-link").first.click()
    await expect(console.dialog).to_contain_text("pool at sim/sim-mid")
