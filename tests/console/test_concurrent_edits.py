"""Two tabs show one workspace. The first saves a change, and the second then saves from its stale page."""

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.console.page_object import fetch_saved_config, post_rpc

pytestmark = pytest.mark.asyncio(loop_scope="module")

STORE_TEXT = "Store prompts and answers"


@pytest_asyncio.fixture(loop_scope="module")
async def open_tabs(sign_in):
    async def open_page(page, workspace="shop"):
        return [await sign_in("root", f"{page}?workspace={workspace}") for _ in range(2)]

    return open_page


async def create_policy(gateway, name):
    response = await post_rpc(
        gateway, "admin.SaveEntry", {"workspace": "shop", "policy": {"name": name, "prefer": "cost"}}
    )
    response.raise_for_status()


async def get_entry(gateway, list_name, name):
    return next(
        (entry for entry in (await fetch_saved_config(gateway, "shop"))[list_name] if entry["name"] == name), None
    )


async def save_settings(tab, values):
    await tab.fill_fields(values)
    await tab.click_button("Save settings")


async def edit_entry(tab, name, values):
    await tab.click_button(f"Edit {name}")
    await tab.submit_dialog("Save", values)


async def test_text_storage_stays_off(gateway, open_tabs):
    first, second = await open_tabs("organization", "rival")

    await save_settings(first, {STORE_TEXT: False, "Step downgrade": True})
    await save_settings(second, {"Focus": "cost"})

    settings = await fetch_saved_config(gateway, "rival")
    assert (settings["store_text"], settings["step_downgrade"], settings["focus"]) == (False, True, "cost")
    await expect(second.get_field(STORE_TEXT)).not_to_be_checked()


async def test_provider_restriction_stays(gateway, open_tabs):
    await create_policy(gateway, "restricted")
    first, second = await open_tabs("policies")

    await first.click_button("Edit restricted")
    await first.get_by_role("group", "Allow only these providers").get_by_label("sim").check()
    await first.submit_dialog("Save")
    await edit_entry(second, "restricted", {"Prefer": "quality"})

    policy = await get_entry(gateway, "policies", "restricted")
    assert (policy["allow_providers"], policy["prefer"]) == (["sim"], "quality")


async def test_demoted_key_stays_demoted(gateway, open_tabs):
    first, second = await open_tabs("developer")

    await edit_entry(first, "admin", {"Role": "caller"})
    await edit_entry(second, "admin", {"Team": "billing"})

    key = await get_entry(gateway, "keys", "admin")
    assert (key["role"], key["team"]) == ("caller", "billing")


async def test_deleted_policy_is_not_recreated(gateway, open_tabs):
    await create_policy(gateway, "obsolete")
    first, second = await open_tabs("policies")

    await first.click_button("Delete obsolete")
    await first.submit_dialog("Delete")
    await second.click_button("Edit obsolete")
    await second.fill_fields({"Prefer": "quality"})
    await second.click_button("Save")

    await second.expect_field_error("Name", "policies[obsolete]: was deleted")
    assert await get_entry(gateway, "policies", "obsolete") is None


async def test_conflict_is_shown_at_its_field_and_a_reopened_form_saves(gateway, open_tabs):
    await create_policy(gateway, "contested")
    first, second = await open_tabs("policies")

    await edit_entry(first, "contested", {"Prefer": "latency"})
    await second.click_button("Edit contested")
    await second.fill_fields({"Prefer": "quality"})
    await second.click_button("Save")

    await second.expect_field_error("Prefer", "was changed since you read it")
    assert (await get_entry(gateway, "policies", "contested"))["prefer"] == "latency"
    await second.click_button("Cancel")
    await edit_entry(second, "contested", {"Prefer": "quality"})
    assert (await get_entry(gateway, "policies", "contested"))["prefer"] == "quality"


async def test_stale_reorder_is_rejected(gateway, open_tabs):
    for name in "abc":
        await create_policy(gateway, name)
    first, second = await open_tabs("policies")

    await first.click_button("Move c up")
    await second.click_button("Move b up")

    await expect(second.page.get_by_text("its order was changed")).to_be_visible()
    assert [policy["name"] for policy in (await fetch_saved_config(gateway, "shop"))["policies"]][-3:] == [
        "a",
        "c",
        "b",
    ]
