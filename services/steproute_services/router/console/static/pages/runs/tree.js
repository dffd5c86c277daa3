// One run: its steps as a tree, and its calls on a time axis.

import { h } from "../../lib/dom.js";
import { EMPTY_VALUE, formatCount, formatDuration, formatPlural, formatTimestamp } from "../../lib/format.js";
import { analytics } from "../../lib/rpc.js";
import { buildUrlWithParams } from "../../lib/url.js";
import { getSeriesColor, renderLegend } from "../../ui/bars.js";
import { renderCard, renderLink, renderMoney, renderMutedText, renderNotice, renderTile } from "../../ui/blocks.js";
import { renderOutcomeBadge, renderStatusBadge } from "../../ui/call.js";
import { computeTicks } from "../../ui/chart.js";
import { renderRowLink, renderTable } from "../../ui/table.js";

const MAX_INDENT = 8;

export async function loadRunTree(run_id) {
  const { run, steps, truncated } = await analytics.GetRun({ run_id });
  const ticks = computeTicks(0, Number(run.duration_ms));
  const toAxisPercent = (milliseconds) => `${(100 * milliseconds) / ticks.at(-1)}%`;
  const getModelColor = (model) =>
    run.models.includes(model) ? getSeriesColor(run.models.indexOf(model)) : "var(--text-faint)";

  function renderCallSpan(call) {
    const start = Date.parse(call.time) - Date.parse(run.start_time);
    const style = {
      left: toAxisPercent(start),
      width: toAxisPercent(call.duration_ms),
      background: getModelColor(call.model),
    };
    const label = `From ${formatDuration(start)}, for ${formatDuration(call.duration_ms)}`;
    return h("span", { style, role: "img", title: label, "aria-label": label });
  }

  function renderStepName({ step, call }) {
    const style = { "margin-left": `${Math.min(step.depth, MAX_INDENT) * 16}px` };
    const text = call
      ? renderRowLink(buildUrlWithParams({ call: call.call_id }), step.step_id || "no step")
      : renderMutedText(step.step_id);
    return h(
      step.depth ? ".truncate.child-step" : ".truncate",
      { style, title: step.depth ? `Inside ${step.parent_step_id}` : undefined },
      text,
    );
  }

  const defineCallCell = (renderCell) => (row) => row.call && renderCell(row.call);
  const axis = h(
    ".axis",
    ticks.map((tick) => h("span", { style: { left: toAxisPercent(tick) } }, formatDuration(tick))),
  );
  const columns = [
    { title: "Step", cell: renderStepName },
    {
      title: "Time",
      heading: axis,
      cell: (row) =>
        h(".timeline-track", { style: { "--gap": toAxisPercent(ticks[1]) } }, row.call && renderCallSpan(row.call)),
    },
    { title: "Step class", cell: defineCallCell((call) => h("span.nowrap", call.step_class || EMPTY_VALUE)) },
    { title: "Model", cell: defineCallCell((call) => h(".truncate", call.model || EMPTY_VALUE)) },
    {
      title: "Outcome",
      cell: defineCallCell((call) =>
        call.outcome || call.status === "answered" ? renderOutcomeBadge(call) : renderStatusBadge(call),
      ),
    },
    {
      title: "Cost",
      numeric: true,
      cell: defineCallCell((call) => (call.model ? renderMoney(call.cost_nano_usd) : EMPTY_VALUE)),
    },
  ];
  const rows = steps.flatMap((step) => (step.calls.length ? step.calls.map((call) => ({ step, call })) : [{ step }]));
  const description = `${run.agent} · ${formatTimestamp(run.start_time)} · ${run.declared ? "declared by the caller" : "inferred from the conversation"}`;
  return [
    h("p", renderLink(buildUrlWithParams({ run: null }), "← All runs")),
    truncated && renderNotice("warning", "The tree shows only this run's first 2,000 calls."),
    h(
      ".tiles",
      renderTile("Calls", formatCount(run.calls), `in ${formatPlural(run.steps, "step")}`),
      renderTile("Errors", formatCount(run.errors), "blocked, failed or abandoned"),
      renderTile("Duration", formatDuration(run.duration_ms), "first arrival to last answer"),
      renderTile("Cost", renderMoney(run.cost_nano_usd), formatPlural(run.models.length, "model")),
      renderTile("Saving", renderMoney(run.saving_nano_usd), "estimated from receipts"),
    ),
    renderCard(
      { title: run.run_id, description, actions: run.outcome && renderOutcomeBadge(run) },
      h(".timeline", renderTable("Calls of this run", columns, rows)),
      renderLegend(run.models.map((model) => ({ name: model, color: getModelColor(model) }))),
    ),
  ];
}
