// Usage grouped by one dimension: the shares, the table, the detail drawer and the CSV export.

import { h } from "../../lib/dom.js";
import { formatCount, formatDuration, formatPercent } from "../../lib/format.js";
import { DIMENSIONS } from "../../lib/labels.js";
import { formatExactUsd } from "../../lib/money.js";
import { analytics } from "../../lib/rpc.js";
import { buildPageUrl, buildUrlWithParams, getUrlParams } from "../../lib/url.js";
import { getSeriesColor, renderLegend, renderMeter, renderTokenBreakdown, sumTokens } from "../../ui/bars.js";
import {
  renderButtonLink,
  renderDescriptionList,
  renderExactMoney,
  renderMoney,
  renderMutedText,
} from "../../ui/blocks.js";
import { buildReportFilter, getFilterParams, renderNoCalls } from "../../ui/filters.js";
import { renderRowLink, renderTable } from "../../ui/table.js";
import { renderUsageChart } from "./overview.js";

export const GROUPINGS = ["team", "user", "agent", "model", "provider", "key", "prompt_size", "step_id", "task_type"];
const MAX_SHARE_ROWS = 6;

export const getGrouping = () => (GROUPINGS.includes(getUrlParams().get("by")) ? getUrlParams().get("by") : "agent");

const formatGroupName = (name) => name || "(none)";

export function renderShares({ groups }) {
  const [calls, cost] = [
    { name: "Share of calls", color: getSeriesColor(1) },
    { name: "Share of cost", color: getSeriesColor(0) },
  ];
  const getMaxShare = (group) => Math.max(group.call_share, group.cost_share);
  const renderShareRow = (group) => [
    h("dt.truncate", formatGroupName(group.name)),
    h(
      "dd",
      renderMeter(group.call_share, `${formatPercent(group.call_share)} of calls`, calls.color),
      renderMeter(group.cost_share, `${formatPercent(group.cost_share)} of cost`, cost.color),
    ),
  ];
  return [
    h(
      "dl.share-list",
      groups
        .toSorted((a, b) => getMaxShare(b) - getMaxShare(a))
        .slice(0, MAX_SHARE_ROWS)
        .map(renderShareRow),
    ),
    renderLegend([calls, cost]),
  ];
}

export function renderGroupTable({ groups, others, totals }, { exact }) {
  const createNumberColumn = (title, formatValue) => ({
    title,
    numeric: true,
    cell: (group) => formatValue(group.totals),
    total: formatValue(totals),
  });
  const createMoneyColumn = (title, field) =>
    createNumberColumn(title, (sums) => renderMoney(sums[field], exact ? formatExactUsd : undefined));
  const renderGroupName = (group) =>
    group === others
      ? renderMutedText("All others")
      : h(".truncate", renderRowLink(buildUrlWithParams({ group: group.name }), formatGroupName(group.name)));
  const columns = [
    { title: DIMENSIONS[getGrouping()].label, cell: renderGroupName, total: "Total" },
    createNumberColumn("Requests", (sums) => formatCount(sums.calls)),
    createNumberColumn("Unanswered", (sums) => formatCount(sums.errors)),
    createNumberColumn("Tokens", (sums) => formatCount(sumTokens(sums.tokens))),
    createNumberColumn("Mean latency", (sums) => formatDuration(sums.mean_duration_ms)),
    createMoneyColumn("Cost", "cost_nano_usd"),
    createMoneyColumn("Net saving", "net_saving_nano_usd"),
  ];
  return renderTable("Breakdown", columns, others ? [...groups, others] : groups);
}

export const groupDrawer = {
  title: (name) => `${DIMENSIONS[getGrouping()].label}: ${formatGroupName(name)}`,
  async load(name) {
    const filter = await buildReportFilter();
    filter.where[getGrouping()] = name;
    const subgrouping = getGrouping() === "model" ? "agent" : "model";
    const report = await analytics.GetUsage({ filter, group_by: subgrouping });
    const { totals } = report;
    if (!Number(totals.calls)) return renderNoCalls();
    const groupParams = { ...getFilterParams(), [getGrouping()]: name };
    const renderSection = (title, ...contents) => h("section.detail-section", h("h3", title), contents);
    return [
      h(
        ".row",
        renderButtonLink(buildPageUrl("observability", groupParams), "See its requests"),
        renderButtonLink(buildPageUrl("usage", { ...groupParams, by: subgrouping }), "Filter the page to it"),
      ),
      renderDescriptionList([
        ["Requests", formatCount(totals.calls)],
        ["Cost", renderExactMoney(totals.cost_nano_usd)],
        ["Classifier", renderExactMoney(totals.overhead_nano_usd)],
        ["Exploration", renderExactMoney(totals.exploration_nano_usd)],
        ["Net saving", renderExactMoney(totals.net_saving_nano_usd)],
      ]),
      renderSection("Cost over time", renderUsageChart(report, "cost")),
      renderSection(`By ${subgrouping}`, renderShares(report)),
      renderSection("Tokens by class", renderTokenBreakdown(totals.tokens)),
    ];
  },
};

export async function exportCsv() {
  const { csv } = await analytics.ExportUsage({ filter: await buildReportFilter(), group_by: getGrouping() });
  // Without the byte order mark, spreadsheets read the file in a legacy encoding.
  const href = URL.createObjectURL(new Blob(["\ufeff", csv], { type: "text/csv" }));
  h("a", { href, download: `steproute-usage-by-${getGrouping()}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
