"""Access control in the browser, and escaping of user-supplied text."""

import csv
import io
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.async_api import expect

from tests.console.page_object import PAGES, fetch_saved_config, post_rpc
from tests.harness import wait_until
from tests.providers import Completion

pytestmark = pytest.mark.asyncio(loop_scope="module")
MARKUP = "<img src=x onerror=alert(1)><b>&amp;#?%"
SQL = "x'); DROP TABLE calls; -- \\"
FORMULA = '=HYPERLINK("x","y"),é'


async def test_signing_in_and_out(sign_in, gateway):
    console = await sign_in(None, "policies")
    await console.fill_fields({"Key": "sr-wrong"})
    await console.click_button("Sign in")
    await console.expect_field_error("Key", "unknown or revoked")
    await console.fill_fields({"Key": f" {gateway.keys['admin']} "})
    await console.get_by_role("button", "Sign in").click()
    await expect(console.page.get_by_role("heading", level=1)).to_have_text("Policies")
    await console.get_by_role("button", "Sign out").click()
    await expect(console.get_field("Key")).to_be_visible()
    assert gateway.keys["admin"] not in await console.page.evaluate("JSON.stringify([localStorage, sessionStorage])")


async def test_sign_in_link_leaves_no_key_in_url_and_session_ends_on_revocation(sign_in, gateway):
    created = await post_rpc(gateway, "admin.CreateKey", {"key": {"name": "brief", "role": "workspace_admin"}})
    gateway.keys["brief"] = created.json()["secret"]
    console = await sign_in("brief")
    assert console.page.url == f"{gateway.http_url}/#/usage"
    await console.wait_until_idle()
    await post_rpc(gateway, "admin.RevokeKey", {"name": "brief"})
    await console.get_by_role("link", "Runs").click()
    await expect(console.main).to_contain_text("This key no longer works")


async def test_caller_key_opens_playground_and_other_pages_name_the_required_role(sign_in):
    console = await sign_in("app")
    await expect(console.main).to_contain_text("has the role caller")
    await console.click_button("Send")
    await expect(console.get_by_role("region", "Record")).to_contain_text("summarization")
    await console.open("usage")
    await expect(console.main).to_contain_text("needs a workspace admin's key")
    await console.open("developer")
    await expect(console.get_field("the snippet")).to_contain_text("/v1/chat/completions")
    await expect(console.get_by_role("table", "Keys")).to_have_count(0)


async def test_a_workspace_sees_only_itself_and_an_operator_can_switch(sign_in, gateway):
    call = await gateway.post_chat(
        "Hello", key=gateway.keys["books/admin"], agent="private-agent", run={"id": "theirs"}
    )
    operator = await sign_in("root", "observability")
    await operator.fill_fields({"Workspace": "books"})
    await expect(operator.get_rows("Requests")).to_contain_text(["private-agent"])

    console = await sign_in("rules/admin", "observability")
    await expect(console.main).to_contain_text("No calls yet")
    await expect(console.get_field("Workspace")).to_have_text("rules")
    for route in (f"observability?call={call.json()['id']}", "runs?run=theirs", "usage?workspace=books"):
        await console.open(route)
        await expect(console.page.get_by_role("alert")).to_be_visible()
        assert "private-agent" not in await console.page.content()


async def test_a_page_on_another_site_can_change_nothing_even_with_a_key(browser, gateway):
    forge = """async ([url, key]) => {
        const body = JSON.stringify({ policy: { name: "forged", block: true } });
        const headers = { authorization: `Bearer ${key}`, "content-type": "application/json" };
        const send = (mode) => fetch(url, { method: "POST", mode, headers, body }).then((r) => r.type, () => "refused");
        return [await send("cors"), await send("no-cors")];
    }"""
    async with await browser.new_page() as page:
        await page.goto(gateway.simulated)
        url = f"{gateway.http_url}/rpc/steproute.admin.v1.AdminService/SaveEntry"
        assert await page.evaluate(forge, [url, gateway.key]) == ["refused", "opaque"]
    assert (await fetch_saved_config(gateway, "shop"))["policies"] == []


async def test_markup_sql_and_formulas_stay_text(sign_in, gateway):
    key = gateway.keys["rival/admin"]
    for text in (MARKUP, SQL, FORMULA):
        await gateway.post_chat(text, "discover", key, agent=text, user=text, run={"id": text}, step={"id": text})
    await post_rpc(
        gateway, "admin.SaveEntry", {"policy": {"name": MARKUP, "when": {"agent": [SQL]}, "block": True}}, key
    )
    console = await sign_in("rival/admin")

    async def expect_as_text(locator, text):
        await expect(locator).to_contain_text(text)
        await expect(locator.locator("img, b")).to_have_count(0)

    for text in (MARKUP, SQL, FORMULA):
        await console.open("usage?by=agent")
        await console.click_link(text)
        await expect_as_text(console.dialog, f"Agent: {text}")
        await console.click_link("See its requests")
        await console.get_rows("Requests").click()
        await expect_as_text(console.get_by_role("region", "Prompt"), text)
        await console.click_link(text)
        await expect_as_text(console.get_rows("Calls of this run"), text)
    await wait_until(lambda: _is_successful(post_rpc(gateway, "discovery.GetAgentReport", {"agent": MARKUP}, key)))
    for route in ("agents", f"agents?agent={quote(MARKUP)}", "policies", "usage?view=waste"):
        await console.open(route)
        await expect_as_text(console.main, MARKUP)

    await console.open("usage?by=user")
    async with console.page.expect_download() as download:
        await console.click_button("Export CSV")
    exported = Path(await (await download.value).path()).read_text("utf-8-sig")  # noqa: ASYNC240
    assert {row["user"] for row in csv.DictReader(io.StringIO(exported))} == {f"'{MARKUP}", SQL, f"'{FORMULA}"}

    gateway.scripted.enqueue(Completion(MARKUP))
    playground = await sign_in("lab/admin", "playground")
    await playground.click_button("Send")
    await expect_as_text(playground.get_by_role("region", "Answer"), MARKUP)


async def _is_successful(request):
    return (await request).is_success


@pytest.mark.parametrize("workspace", ["bare", "settings"])
async def test_every_page_fits_a_phone_and_names_its_controls(sign_in, gateway, workspace):
    await gateway.post_chat("Hello", key=gateway.keys["settings/admin"], agent="long" * 50, step={"id": "wide" * 60})
    console = await sign_in(f"{workspace}/admin", viewport={"width": 360, "height": 700}, color_scheme="dark")
    unnamed = """[...document.querySelectorAll("a, button, input, select, textarea")]
        .filter((node) => !(node.ariaLabel || node.labels?.length || (node.matches("a, button") && node.textContent)))
        .map((node) => node.outerHTML)"""
    for route in (*PAGES, "observability?view=health", "usage?view=holdout", "models?view=providers"):
        await console.open(route)
        await expect(console.main.locator(".card").first).to_be_visible()
        await expect(console.main.get_by_role("alert")).to_have_count(0)
        assert await console.page.evaluate("document.documentElement.scrollWidth") <= 360, route
        assert await console.page.evaluate(unnamed) == [], route


async def test_page_reports_an_unavailable_gateway_and_recovers(sign_in):
    console = await sign_in("admin", "policies")
    await console.page.context.set_offline(True)
    await console.click_link("Models & providers")
    await expect(console.main.get_by_role("alert")).to_contain_text("Steproute did not answer")
    await console.page.context.set_offline(False)
    await console.click_button("Try again")
    await expect(console.get_rows("Models")).to_have_count(3)
