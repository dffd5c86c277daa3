import { h } from "../../lib/dom.js";
import { formatDuration, formatPlural } from "../../lib/format.js";
import { DIMENSIONS } from "../../lib/labels.js";
import { analytics } from "../../lib/rpc.js";
import { buildUrlWithParams, navigateTo } from "../../lib/url.js";
import { renderTokenBreakdown } from "../../ui/bars.js";
import { renderButton, renderCard, renderError, renderNotice, renderTabs } from "../../ui/blocks.js";
import { renderSelect } from "../../ui/fields.js";
import { buildReportFilter, renderFilterBar, renderNoCalls } from "../../ui/filters.js";
import { exportCsv, getGrouping, GROUPINGS, renderGroupTable, renderShares } from "./groups.js";
import { loadHoldoutView } from "./holdout.js";
import { MEASURES, renderSummaryTiles, renderUsageChart } from "./overview.js";
import { loadWasteView } from "./waste.js";

const VIEWS = { spend: loadSpendView, waste: loadWasteView, holdout: loadHoldoutView };

const getKeyOrFirst = (choices, value) => (Object.hasOwn(choices, value) ? value : Object.keys(choices)[0]);

export async function loadUsagePage(params) {
  const view = getKeyOrFirst(VIEWS, params.get("view"));
  const filter = await buildReportFilter();
  const groupings = GROUPINGS.map((name) => [name, DIMENSIONS[name].label]);
  const groupBy = renderSelect(groupings, getGrouping(), {
    onchange: (event) => navigateTo(buildUrlWithParams({ by: event.target.value })),
    "aria-label": "Group by",
  });
  const actions = view === "spend" && [
    h("label.filter", h("span", "Group by"), groupBy),
    renderButton("Export CSV", exportCsv, { iconName: "download" }),
  ];
  return [
    renderTabs("View", "view", { spend: "Spend", waste: "Waste by step", holdout: "Holdout" }, view),
    renderFilterBar(["task_type", "thinking_source"], actions),
    await VIEWS[view](filter, params).catch(renderError),
  ];
}

async function loadSpendView(filter, params) {
  const report = await analytics.GetUsage({ filter, group_by: getGrouping() });
  const { totals } = report;
  if (!Number(totals.calls)) return h(".card", renderNoCalls());
  const measure = getKeyOrFirst(MEASURES, params.get("chart"));
  const measures = Object.fromEntries(Object.entries(MEASURES).map(([name, { label }]) => [name, label]));
  const exact = params.get("amounts") === "exact";
  const dimension = DIMENSIONS[getGrouping()].label.toLowerCase();
  return [
    Number(totals.unpriced) > 0 &&
      renderNotice(
        "warning",
        `The amounts exclude ${formatPlural(totals.unpriced, "call")} on models with no known price. Set a price under Models & providers.`,
      ),
    renderSummaryTiles(totals),
    renderCard(
      {
        title: "Over time",
        description: `Each bar is ${formatDuration(report.interval_seconds * 1000)}.`,
        actions: renderTabs("Measure", "chart", measures, measure),
      },
      renderUsageChart(report, measure),
    ),
    h(
      ".two-columns",
      renderCard(
        { title: "Who calls, and who spends", description: `The largest shares, by ${dimension}.` },
        renderShares(report),
      ),
      renderCard(
        { title: "Tokens by class", description: "The classes do not overlap." },
        renderTokenBreakdown(totals.tokens),
      ),
    ),
    renderCard(
      {
        title: `Breakdown by ${dimension}`,
        description: "The most expensive first. Open a row for its detail.",
        actions: renderTabs("Amounts", "amounts", { rounded: "Rounded", exact: "Exact" }, exact ? "exact" : "rounded"),
      },
      renderGroupTable(report, { exact }),
    ),
  ];
}
