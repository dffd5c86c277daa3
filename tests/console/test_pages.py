"""Each page's main actions, in Chromium against a running mesh."""

import asyncio
import json
import re
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from playwright.async_api import expect

from steproute_services.demo.tickets import TASKS, Ticket
from tests.console.page_object import fetch_saved_config, post_rpc
from tests.harness import wait_until
from tests.providers import Completion, ErrorResponse

pytestmark = pytest.mark.asyncio(loop_scope="module")
ROOT = Path(__file__).parents[2]
SUMMARY = "Summarize this: the parcel came a day late, but in good order."


async def test_a_policy_is_saved_tested_used_and_found_in_the_reports(sign_in, gateway):
    await gateway.post_chat("Write a Python function that adds two numbers.")
    console = await sign_in("admin", "policies")
    await console.click_button("New policy")
    await console.submit_dialog("Save", {"Name": "cheap-summaries", "summarization": True, "Prefer": "cost"})

    await console.fill_fields({"Sample": SUMMARY})
    await console.click_button("Test")
    for expected_text in ("summarization · complexity 1", "allowed", "cheap-summaries", "0.7 / 0.1 / 0.2"):
        await expect(console.get_by_role("group", "Test result")).to_contain_text(expected_text)

    await console.click_link("Playground")
    await console.fill_fields({"Prompt": SUMMARY})
    await console.click_button("Send")
    # sim-nano is cheaper still, but cannot stream.
    board = {"Classify": "summarization · llm", "Policy": "1 matched", "Match": "2 models", "Dispatch": "sim-mini"}
    for stage, expected_text in board.items():
        await expect(console.get_by_role("listitem", stage).locator("strong")).to_have_text(expected_text)
    await expect(console.page.locator(".stage-tracker [data-state=done]")).to_have_count(5)
    await expect(console.get_by_role("region", "Answer")).to_contain_text("simulated answer from sim-mini")
    call_id = await console.get_by_role("region", "Origin").locator("code").inner_text()

    await console.click_link("Observability")
    await expect(console.get_rows("Requests")).to_have_count(2)
    await console.fill_fields({"Task type": "summarization"})
    await console.get_rows("Requests").click()
    for expected_text in (call_id, "summarization · complexity 1 · via llm", "cheap-summaries", "on sim-flagship"):
        await expect(console.dialog).to_contain_text(expected_text)
    await console.page.keyboard.press("Escape")
    await console.click_button("Find by id")
    await console.fill_fields({"Call id": "call_0"})
    await console.click_button("Open")
    await console.expect_field_error("Call id", "no record")
    await console.fill_fields({"Call id": call_id})
    await console.click_button("Open")
    await expect(console.get_by_role("region", "Origin")).to_contain_text(call_id)
    await console.page.keyboard.press("Escape")

    await console.click_link("Usage & cost")
    await expect(console.get_figure("Requests")).to_have_text("2")
    await console.fill_fields({"Task type": "summarization", "Group by": "Model"})
    await console.page.reload()
    await expect(console.get_figure("Requests")).to_have_text("1")
    await expect(console.get_rows("Breakdown")).to_contain_text(["sim-mini"])
    await expect(console.get_by_role("region", "Who calls, and who spends")).to_contain_text("100% of calls")


async def test_the_playground_sends_the_chosen_version_and_shows_a_failure(sign_in, gateway):
    scripted = gateway.scripted
    console = await sign_in("lab/admin", "playground")
    await console.fill_fields({"Prompt": 'Read this.\n\n\n\n{\n        "a":      1,\n        "b":      2\n}'})
    await expect(console.get_field("Optimised text")).to_contain_text('{"a":1,"b":2}')
    await expect(console.main).to_contain_text(re.compile(r"\d+ of \d+ tokens saved"))
    await console.fill_fields({"Version to send": "Optimised"})
    await console.click_button("Send")
    assert '{"a":1,"b":2}' in str(scripted.requests[-1].body["messages"])

    scripted.enqueue(Completion("Slowly, word by word, it goes on.", delay=60))
    await console.get_by_role("button", "Send").click()
    await expect(console.get_by_role("listitem", "Match")).to_have_attribute("data-state", "expected")
    await wait_until(lambda: len(scripted.requests) == 2)
    await console.click_button("Stop")
    await wait_until(lambda: scripted.requests[-1].abandoned)

    scripted.enqueue(ErrorResponse(400))
    await console.fill_fields({"Model": "sim-mini"})
    await console.click_button("Send")
    await expect(console.get_by_role("listitem", "Dispatch")).to_contain_text("provider rejected")
    await expect(console.get_rows("Attempts")).to_contain_text(["400"])

    await console.open("observability?view=health")
    await expect(console.get_figure("Failed")).to_have_text("1")
    await expect(console.get_figure("Pipeline lag")).to_have_text("None")
    await expect(console.get_rows("Models and breakers")).to_contain_text([re.compile("sim-mini.*closed")])

    await console.open("playground")
    scripted.enqueue(Completion("All at once."))
    await console.fill_fields({"Model": "cap:cheap-fast", "Response": "Not streamed"})
    await console.click_button("Send")
    await expect(console.main).to_contain_text("All at once.")
    await expect(console.get_by_role("listitem", "Dispatch")).to_contain_text("sim-nano")  # which cannot stream

    scripted.enqueue(ErrorResponse(429, headers={"retry-after": "50"}))
    for _ in range(2):
        await console.click_button("Send")
    await expect(console.get_rows("Attempts")).to_contain_text(
        [re.compile("sim-nano.*skipped.*Retry-After"), "answered"]
    )
    for excluding_filter in ("status=failed", "agent=nobody"):
        await console.open(f"observability?view=health&{excluding_filter}")
        await expect(console.get_rows("Models and breakers").last).to_contain_text(re.compile("sim-nano.*open for"))


async def test_a_run_is_a_tree_and_its_calls_open_from_the_keyboard(sign_in, gateway):
    key, run = gateway.keys["rival/admin"], {"id": "job-1"}
    await gateway.post_chat("Plan it.", key=key, run=run, step={"id": "plan", "kind": "planner"})
    reads = [
        await gateway.post_chat(SUMMARY, key=key, run=run, step={"id": "read", "parent": "plan"}) for _ in range(2)
    ]
    await post_rpc(
        gateway, "router.ReportOutcome", {"outcomes": [{"call_id": reads[1].json()["id"], "retried": True}]}, key
    )
    console = await sign_in("rival/admin", "runs")
    await console.click_link("job-1")
    rows = console.get_rows("Calls of this run")
    await expect(rows).to_contain_text([re.compile("plan.*planner.*sim-"), "read", re.compile("read.*retried")])
    parent, child = [await rows.nth(index).get_by_role("link").bounding_box() for index in (0, 1)]
    first, second = [await rows.nth(index).get_by_role("img").bounding_box() for index in (0, 1)]
    assert child["x"] > parent["x"]
    assert second["x"] > first["x"]

    await rows.last.get_by_role("link").press("Enter")
    await expect(console.dialog).to_contain_text(reads[1].json()["id"])
    await console.page.keyboard.press("Escape")
    await expect(rows.last.get_by_role("link")).to_be_focused()


async def test_totals_agree_with_sql_and_the_holdout_is_reported(sign_in, gateway):
    def send_call(number):
        return gateway.post_chat(
            "Hi. " * number,
            "sim-flagship",
            gateway.keys["books/legacy"],
            run={"id": f"run-{number}"},
            step={"id": "greet"},
        )

    await asyncio.gather(*map(send_call, range(1, 61)))
    console = await sign_in("books/admin", "usage?by=model&amounts=exact")
    sums = await gateway.run_sql(
        "SELECT model, count() AS calls, toString(sum(cost_usd)) AS cost FROM calls WHERE workspace = 'books' "
        "GROUP BY model ORDER BY sum(cost_usd) DESC"
    )
    costs = [Decimal(row["cost"]) for row in sums]
    displayed_costs = await console.get_by_role("table", "Breakdown").locator("td[data-title=Cost]").all_inner_texts()
    assert [Decimal(text.removeprefix("$")) for text in displayed_costs] == [*costs, sum(costs)]
    assert Decimal(await console.get_figure("Cost").locator("data").get_attribute("value")) == sum(costs)
    report = (await post_rpc(gateway, "analytics.GetUsage", key="books/admin")).json()
    assert int(report["totals"]["cost_nano_usd"]) == sum(costs) * 10**9

    chart = console.page.get_by_role("group", name="arrow keys")
    await chart.press("Home")
    await expect(chart).to_contain_text(re.compile(r"Answers\$0\.\d{3,}"))
    await console.click_link("sim-flagship")
    await expect(console.dialog).to_contain_text(displayed_costs[0])

    await console.open("usage?view=holdout")
    await expect(console.get_rows("Holdout")).to_contain_text(["Routed", "Held out"])
    await expect(console.get_rows("Holdout").last.locator("td[data-title=Runs]")).to_have_text(str(sums[0]["calls"]))
    await console.open("usage?view=waste")
    await expect(console.get_rows("Waste by step").locator("td[data-title=Calls]")).to_have_text(["60"])

    await console.open("observability")
    await console.click_button("Add a filter")
    await console.submit_dialog("Apply", {"Field": "Run", "Value": "run-7"})
    await expect(console.get_rows("Requests")).to_have_count(1)
    await console.click_link("Remove the filter Run")
    await console.click_button("Show more")
    await expect(console.get_rows("Requests")).to_have_count(60)
    await console.fill_fields({"Period": "Between dates"})
    await console.submit_dialog("Apply", {"First day": "2020-01-01", "Last day": "2020-01-31"})
    await expect(console.main).to_contain_text("No calls match")


async def test_amounts_too_large_for_a_float_keep_every_digit(sign_in):
    console = await sign_in(None)
    format_script = """async (amounts) => {
        const { formatRoundedUsd, formatExactUsd, formatDecimalUsd, parseUsd } = await import("/console/lib/money.js");
        return amounts.map((nano) => [formatExactUsd(nano), formatRoundedUsd(nano), parseUsd(formatDecimalUsd(nano))]);
    }"""
    assert await console.page.evaluate(format_script, ["900719925474099301", "-1", "0", "999500000", "12345"]) == [
        ["$900,719,925.474099301", "$900,719,925.47", "900719925474099301"],
        ["\N{MINUS SIGN}$0.000000001", "\N{MINUS SIGN}$0.000000001", None],
        ["$0.00", "$0.00", "0"],
        ["$0.9995", "$1.00", "999500000"],
        ["$0.000012345", "$0.0000123", "12345"],
    ]


async def test_a_search_is_started_shown_pinned_and_reset(sign_in, gateway):
    console = await sign_in("root", "agents?workspace=learning")
    await console.click_button("Turn discovery on")
    await console.submit_dialog("Turn on", {"Agent": "desk"})
    await expect(console.get_by_role("switch", "Discovery for desk")).to_be_checked()

    numbers = iter(range(1000, 2000))

    async def is_step_settled():
        text = f"{TASKS[0].request} {Ticket.from_number(next(numbers)).text}"
        await gateway.post_chat(text, key=gateway.keys["learning/admin"], agent="desk", step={"id": "triage"})
        report = await post_rpc(gateway, "discovery.GetAgentReport", {"agent": "desk"}, "learning/admin")
        return "STEP_PHASE_SETTLED" in report.text

    await wait_until(is_step_settled)

    async def has_run_outcomes():
        key, run_id = gateway.keys["learning/admin"], f"run-{next(numbers)}"
        text = f"{TASKS[0].request} {Ticket.from_number(next(numbers)).text}"
        await gateway.post_chat(text, key=key, agent="desk", step={"id": "triage"}, run={"id": run_id})
        outcome = {"run_id": run_id, "success": True}
        await gateway.http.post("/v1/outcomes", json=outcome, headers={"authorization": f"Bearer {key}"})
        report = await post_rpc(gateway, "discovery.GetAgentReport", {"agent": "desk"}, "learning/admin")
        return "score" in report.json()["agent"].get("runs", {}).get("routed", {})

    await wait_until(has_run_outcomes)
    await console.click_link("desk")
    await expect(console.get_rows("Run groups")).to_contain_text([re.compile(r"routed.*1\.00 \("), "control"])
    step = console.get_by_role("region", "triage")
    await expect(step).to_contain_text(re.compile("Anchorsim-flagship.*Servingsim-nano"))
    await expect(console.get_rows("Candidates for triage")).to_have_count(2)
    await expect(step.locator(".candidate-plot")).to_contain_text("sim-nano")
    await expect(console.get_rows("Savings by max score loss for triage")).to_have_count(4)
    await console.click_button("Add credit")
    await console.submit_dialog("Add", {"Dollars": "100"})
    await expect(console.get_figure("Credit left")).to_have_text(re.compile(r"\$10[45]\."))
    stale_tab = await sign_in("root", "agents?workspace=learning&agent=desk")
    await console.click_button("Pin triage")
    await console.submit_dialog("Pin", {"Model": "sim-mini"})
    await stale_tab.click_button("Pin triage")
    await stale_tab.click_button("Pin")
    await expect(stale_tab.dialog).to_contain_text("pinned_model: was changed to sim-mini")
    await expect(step).to_contain_text(re.compile("pinned.*Servingsim-mini"))
    await console.click_button("Reset triage")
    await console.submit_dialog("Reset")
    await expect(step).not_to_contain_text("pinned")
    await console.get_by_role("switch", "Discovery for desk").click()
    await console.wait_until_idle()
    await expect(console.page.get_by_role("status")).to_contain_text("Discovery is off for desk")
    assert (await fetch_saved_config(gateway, "learning"))["agents"] == [
        {"name": "desk", "discovery": False, "rubric": ""}
    ]


async def test_policies_are_edited_reordered_and_deleted_and_an_error_keeps_the_form(sign_in, gateway):
    when = {"team": ["a, b"], "complexity_min": 2, "task_type": ["code"], "capability": ["tools"]}
    full = {"name": "full", "when": when, "deny_providers": ["sim"], "max_cost_usd": "0.5", "cache": {"ttl_seconds": 9}}
    await post_rpc(gateway, "admin.SaveEntry", {"policy": full}, "rules/admin")
    (before,) = (await fetch_saved_config(gateway, "rules"))["policies"]
    console = await sign_in("rules/admin", "policies")
    await console.click_button("Edit full")
    await console.submit_dialog("Save")
    assert (await fetch_saved_config(gateway, "rules"))["policies"] == [before]

    await console.click_button("New policy")
    await console.fill_fields({"Name": "full", "Block the call": True, "Max dollars per call": "lots"})
    await console.click_button("Save")
    await console.expect_field_error("Name", "already")
    await console.fill_fields({"Name": "stop [all]: now"})
    await console.click_button("Save")
    await console.expect_field_error("Max dollars per call", "Max dollars per call: must be a number of dollars")
    await expect(console.get_field("Max dollars per call")).to_have_value("lots")
    await console.fill_fields({"Max dollars per call": ""})
    await console.click_button("Test the draft")
    await expect(console.dialog).to_contain_text("blocked by stop [all]: now")
    await console.submit_dialog("Save")

    await console.click_button("Move stop [all]: now up")
    await expect(console.get_rows("Policies")).to_contain_text(["stop", "full"])
    await console.click_button("Delete full")
    await console.submit_dialog("Delete")
    assert [(entry["name"], entry["block"]) for entry in (await fetch_saved_config(gateway, "rules"))["policies"]] == [
        ("stop [all]: now", True)
    ]


async def test_a_provider_is_connected_and_its_model_enabled_priced_and_aliased(sign_in, gateway):
    console = await sign_in("root", "organization?workspace=bare")
    await expect(console.main).to_contain_text("No provider is connected")
    await console.click_link("Connect a provider")
    await console.click_button("Connect a provider")
    await console.fill_fields({"Kind": "openai-compatible", "Name": "local", "API key": "provider-secret"})
    await console.click_button("Connect")
    await console.expect_field_error("Base URL", "Base URL: ")
    await console.submit_dialog("Connect", {"Base URL": f"{gateway.simulated}/v1"})
    await console.click_link("Catalogue of local")
    await console.get_by_role("switch", "Enable sim-mid").click()
    await expect(console.get_rows("Providers").locator("td[data-title='Enabled models']")).to_have_text("1")
    assert "provider-secret" not in await console.page.content()

    await console.click_link("Models")
    await expect(console.main).to_contain_text("has no known price")
    await console.click_button("Edit sim-mid")
    await console.fill_fields({"Tier": "complex", "Input": "0.125", "Output": "2", "tools": True, "none": True})
    await console.click_button("Save")
    await expect(console.dialog).to_contain_text("Capabilities: none cannot be ticked with the others")
    await console.submit_dialog("Save", {"none": False})
    await expect(console.get_rows("Models")).to_contain_text([re.compile(r"complex.*\$0\.125\$2\.00")])

    await console.click_link("Aliases")
    await console.click_button("New alias")
    await console.fill_fields({"Name": "drafts"})
    await console.click_button("Save")
    await expect(console.dialog).to_contain_text("Standard: add a model")
    await console.submit_dialog("Save", {"Add to Standard": "sim-mid"})
    await expect(console.get_rows("Aliases").last).to_contain_text("cap:draftssim-mid")

    await console.click_link("Models")
    await console.get_by_role("switch", "Enable sim-mid").click()
    await expect(console.main).to_contain_text("has no enabled model")
    await expect(console.get_by_role("switch", "Enable sim-mid")).to_be_focused()


async def test_the_classifier_and_weights_are_saved_together_or_not_at_all(sign_in, gateway):
    console = await sign_in("settings/admin", "organization")
    classifier = console.get_by_role("region", "Classifier")
    await expect(classifier.locator(".badge")).to_have_text("Rules only")
    await expect(classifier).to_contain_text("No classifier is saved")
    # The provider lists sim-mid, and the workspace does not.
    await console.fill_fields({"Classifier model": "sim-mid (sim)", "Timeout in milliseconds": "1550", "Cost": "0.5"})
    await console.click_button("Save settings")
    await console.expect_field_error("Cost", "must sum to 1.00")
    await console.fill_fields({"Latency": "0.1"})
    await console.click_button("Save settings")
    await console.expect_field_error("Timeout in milliseconds", "multiple of 100")
    assert not {"classifier", "weights"} & (await fetch_saved_config(gateway, "settings")).keys()

    await console.fill_fields(
        {"Timeout in milliseconds": "1500", "Focus": "cost", "Thinking": "low", "Step downgrade": True}
    )
    for _ in range(2):
        await console.click_button("Save settings")
        settings = await fetch_saved_config(gateway, "settings")
        assert settings["classifier"] == {"model": "sim-mid", "provider": "sim", "timeout_ms": 1500}
        assert settings["weights"] == {"cost": 0.5, "latency": 0.1, "quality": 0.4}
        assert (settings["focus"], settings["thinking"], settings["step_downgrade"]) == ("cost", "low", True)
    await expect(classifier.locator(".badge, .notice")).to_have_count(0)


async def test_the_gate_the_cache_and_budgets_are_set(sign_in, gateway):
    console = await sign_in("settings/admin", "optimization")
    await expect(console.get_rows("Output budget").first).to_contain_text(re.compile(r"summarization\d+"))
    await console.fill_fields({"Dollars a day for each agent": "1.25", "Audit rate": "0,1"})
    await console.click_button("Save")
    await console.expect_field_error("Audit rate", "such as 0.25")
    await console.fill_fields({"Audit rate": "0.1"})
    await console.click_button("Save")
    gate = (await fetch_saved_config(gateway, "settings"))["quality_gate"]
    assert gate == {"daily_budget_usd": "1.25", "audit_rate": 0.1, "judge": ""}

    await console.click_button("New policy")
    reuse = {"Name": "reuse", "Reuse answers to identical requests": True, "Cache TTL in seconds": "120"}
    await console.submit_dialog("Save", reuse)
    await expect(console.get_rows("Policies that cache")).to_contain_text([re.compile("reuse.*2 min")])
    await console.click_button("New budget")
    await console.submit_dialog("Save", {"Name": "monthly", "Limit in dollars": "40"})
    await expect(console.get_rows("Budgets")).to_contain_text([re.compile(r"monthly.*\$40\.00")])


async def test_a_new_key_runs_the_snippets_until_it_is_revoked(sign_in, gateway):
    console = await sign_in("rival/admin", "developer")
    await console.click_button("New key")
    await console.fill_fields({"Name": "bot", "Model map": "gpt-* = auto", "Rollout percent": "0"})
    await console.click_button("Create")
    secret = await console.get_field("the secret").inner_text()
    await console.click_button("Close")
    await expect(console.get_rows("Keys").last).to_contain_text("gpt-* = autofor 0% of runs")
    assert secret not in await console.page.content()

    async def read_snippet(client):
        await console.click_link(client)
        return await console.get_field("the snippet").inner_text()

    async def run_command(*command):
        variables = {
            "STEPROUTE_KEY": secret,
            "STEPROUTE_ADDRESS": gateway.grpc_address,
            "PYTHONPATH": ROOT / "sdk/python",
        }
        process = await asyncio.create_subprocess_exec(*command, env=variables, stdout=asyncio.subprocess.PIPE)
        stdout = (await process.communicate())[0].decode()
        assert process.returncode == 0
        return stdout

    assert json.loads(await run_command("/bin/sh", "-c", await read_snippet("curl")))["routing"]["step_id"] == "draft"
    programs = [await read_snippet(client) for client in ("OpenAI, Python", "Anthropic, Python", "Python")]
    assert (await run_command(sys.executable, "-c", "\n".join(programs))).count("simulated answer") == 3
    for client in ("TypeScript", "Go", "Java"):
        # The SDKs' own tests build and run the examples of that page.
        assert await read_snippet(client) in (ROOT / "docs/sdks.md").read_text()

    await console.click_button("Rotate bot")
    await console.fill_fields({"The old secret works for": "No longer"})
    await console.click_button("Rotate")
    old, secret = secret, await console.get_field("the secret").inner_text()
    await console.click_button("Close")
    assert [(await gateway.post_chat("Hello", key=entry)).status_code for entry in (old, secret)] == [401, 200]

    await console.click_button("Revoke bot")
    await console.submit_dialog("Revoke")
    assert (await gateway.post_chat("Hello", key=secret)).status_code == 401
