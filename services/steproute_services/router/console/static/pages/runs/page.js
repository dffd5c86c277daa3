import { h } from "../../lib/dom.js";
import { formatCount, formatDuration, formatTimestamp } from "../../lib/format.js";
import { analytics } from "../../lib/rpc.js";
import { buildUrlWithParams } from "../../lib/url.js";
import { renderBadge, renderCard, renderMoney, renderTwoLines } from "../../ui/blocks.js";
import { renderOutcomeBadge } from "../../ui/call.js";
import { buildReportFilter, renderFilterBar, renderNoCalls } from "../../ui/filters.js";
import { fetchPage, renderRowLink, renderTable } from "../../ui/table.js";
import { loadRunTree } from "./tree.js";

const COLUMNS = [
  {
    title: "Run",
    cell: (run) =>
      renderTwoLines(
        renderRowLink(buildUrlWithParams({ run: run.run_id }), run.run_id),
        run.agent + (run.declared ? "" : " · inferred"),
      ),
  },
  { title: "Started", cell: (run) => h("span.nowrap", formatTimestamp(run.start_time)) },
  { title: "Models", cell: (run) => renderTwoLines(run.models.join(", ")) },
  { title: "Steps", numeric: true, cell: (run) => formatCount(run.steps) },
  { title: "Calls", numeric: true, cell: (run) => formatCount(run.calls) },
  {
    title: "Errors",
    numeric: true,
    cell: (run) => (Number(run.errors) ? renderBadge(formatCount(run.errors), "error") : "0"),
  },
  { title: "Outcome", cell: renderOutcomeBadge },
  { title: "Duration", numeric: true, cell: (run) => formatDuration(run.duration_ms) },
  { title: "Cost", numeric: true, cell: (run) => renderMoney(run.cost_nano_usd) },
];

export async function loadRunsPage(params) {
  if (params.has("run")) return loadRunTree(params.get("run"));
  const { rows, loadNextPage } = await fetchPage(analytics.ListRuns, { filter: await buildReportFilter() }, "runs");
  const description = "The most recently active first. A run is listed if any of its calls matches the filter.";
  return [
    renderFilterBar(["status", "step_class"]),
    renderCard(
      { title: "Runs", description },
      renderTable("Runs", COLUMNS, rows, { loadNextPage, emptyState: renderNoCalls() }),
    ),
  ];
}
