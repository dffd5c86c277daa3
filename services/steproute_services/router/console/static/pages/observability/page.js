import { h } from "../../lib/dom.js";
import { EMPTY_VALUE, formatCount, formatDuration, formatTimestamp } from "../../lib/format.js";
import { analytics } from "../../lib/rpc.js";
import { buildUrlWithParams, navigateTo } from "../../lib/url.js";
import { sumTokens } from "../../ui/bars.js";
import { renderButton, renderCard, renderError, renderMoney, renderTabs, renderTwoLines } from "../../ui/blocks.js";
import { renderOutcomeBadge, renderStatusBadge } from "../../ui/call.js";
import { createFieldError, renderTextField } from "../../ui/fields.js";
import { buildReportFilter, renderFilterBar, renderNoCalls } from "../../ui/filters.js";
import { openFormDialog } from "../../ui/form.js";
import { fetchPage, renderRowLink, renderTable } from "../../ui/table.js";
import { loadHealthView } from "./health.js";

const COLUMNS = [
  {
    title: "Time",
    cell: (call) =>
      renderRowLink(buildUrlWithParams({ call: call.call_id }), h("span.nowrap", formatTimestamp(call.time))),
  },
  { title: "Result", cell: renderStatusBadge },
  { title: "Agent and step", cell: (call) => renderTwoLines(call.agent, call.step_id) },
  { title: "Task", cell: (call) => renderTwoLines(call.task_type || EMPTY_VALUE, call.step_class) },
  { title: "Model", cell: (call) => renderTwoLines(call.model || EMPTY_VALUE, call.error || call.provider) },
  { title: "Outcome", cell: renderOutcomeBadge },
  { title: "Tokens", numeric: true, cell: (call) => formatCount(sumTokens(call.tokens)) },
  { title: "Latency", numeric: true, cell: (call) => formatDuration(call.duration_ms) },
  { title: "Cost", numeric: true, cell: (call) => (call.model ? renderMoney(call.cost_nano_usd) : EMPTY_VALUE) },
];

export async function loadObservabilityPage(params) {
  const view = params.get("view") === "health" ? "health" : "requests";
  const filter = await buildReportFilter();
  return [
    renderTabs("View", "view", { requests: "Requests", health: "Gateway health" }, view),
    renderFilterBar(["status", "task_type", "step_class"], renderButton("Find by id", openFindCallDialog)),
    await (view === "health" ? loadHealthView : loadRequestsView)(filter).catch(renderError),
  ];
}

async function loadRequestsView(filter) {
  const { rows, loadNextPage } = await fetchPage(analytics.ListCalls, { filter }, "calls");
  return renderCard(
    { title: "Requests", description: "Newest first. Open one for its full record." },
    renderTable("Requests", COLUMNS, rows, { loadNextPage, emptyState: renderNoCalls() }),
  );
}

function openFindCallDialog() {
  async function action({ call_id }) {
    if (!call_id) throw createFieldError("call_id", "is required");
    await analytics.GetCall({ call_id }).catch((error) => {
      throw error.reason === "not_found" ? createFieldError("call_id", error.message) : error;
    });
    navigateTo(buildUrlWithParams({ call: call_id }));
  }
  const hint = "Each response has it as its id, and in the header x-steproute-call-id.";
  openFormDialog(
    { title: "Find a request", submit: "Open", action, kind: "modal" },
    renderTextField("call_id", "Call id", "", { hint }),
  );
}
