// The saving that a rollout's holdout measured, as distinct from the estimate in receipts.

import { h } from "../../lib/dom.js";
import { EMPTY_VALUE, formatCount, formatPercent } from "../../lib/format.js";
import { formatFloatUsd } from "../../lib/money.js";
import { analytics } from "../../lib/rpc.js";
import { buildPageUrl } from "../../lib/url.js";
import { getSeriesColor } from "../../ui/bars.js";
import {
  renderButtonLink,
  renderCard,
  renderEmptyState,
  renderMoney,
  renderMutedText,
  renderNotice,
  renderTile,
} from "../../ui/blocks.js";
import { renderTable } from "../../ui/table.js";

const formatPercentagePoints = (share) => `${share < 0 ? "−" : "+"}${Math.abs(share * 100).toFixed(1)} pts`;
const formatInterval = ({ low, high }, formatValue) =>
  low === undefined ? "too few runs for an interval" : `95% interval: ${formatValue(low)} to ${formatValue(high)}`;

function renderEstimateTile(label, estimate, formatValue, missingNote) {
  return estimate
    ? renderTile(label, formatValue(estimate.value), formatInterval(estimate, formatValue))
    : renderTile(label, EMPTY_VALUE, missingNote);
}

/** Renders `estimate` as a point with its confidence interval, on a scale from 0 to `scaleMax`. */
function renderIntervalPlot(estimate, scaleMax, formatValue, background) {
  if (!estimate) return renderMutedText(EMPTY_VALUE);
  const { value, low = value, high = value } = estimate;
  const toPercent = (amount) => Math.max(amount / (scaleMax || 1), 0) * 100;
  const range = h("span.range", {
    style: { left: `${toPercent(low)}%`, width: `${toPercent(high) - toPercent(low)}%`, background },
  });
  const dot = h("span.dot", { style: { left: `${toPercent(value)}%`, background } });
  return [
    h("strong", formatValue(value)),
    h("span.small.muted", ` · ${formatInterval(estimate, formatValue)}`),
    h(".interval-plot", range, dot),
  ];
}

export async function loadHoldoutView(filter) {
  const report = await analytics.GetHoldout({ filter });
  const cohorts = [
    { name: "Routed", color: getSeriesColor(0), runs: 0, ...report.routed },
    { name: "Held out", color: getSeriesColor(2), runs: 0, ...report.holdout },
  ].filter((cohort) => Number(cohort.runs));
  if (!cohorts.length) {
    const hint =
      "Give a key a model map and a rollout below 100%. The other runs keep the model that they request, and this page compares the two cohorts.";
    return h(
      ".card",
      renderEmptyState(
        "No rollout has calls under this filter",
        hint,
        renderButtonLink(buildPageUrl("developer"), "Edit a key"),
      ),
    );
  }
  const maxCost = Math.max(...cohorts.map(({ cost_per_run_nano_usd: cost }) => cost.high ?? cost.value));
  const columns = [
    { title: "Cohort", cell: (cohort) => h("strong.nowrap", cohort.name) },
    {
      title: "Cost per run",
      cell: (cohort) => renderIntervalPlot(cohort.cost_per_run_nano_usd, maxCost, formatFloatUsd, cohort.color),
    },
    {
      title: "Runs with no bad outcome",
      cell: (cohort) => renderIntervalPlot(cohort.good_rate, 1, formatPercent, cohort.color),
    },
    { title: "Runs", numeric: true, cell: (cohort) => formatCount(cohort.runs) },
    { title: "With outcomes", numeric: true, cell: (cohort) => formatCount(cohort.graded_runs) },
    { title: "Cost", numeric: true, cell: (cohort) => renderMoney(cohort.cost_nano_usd) },
  ];
  return [
    renderNotice("accent", report.finding),
    h(
      ".tiles",
      renderEstimateTile(
        "Measured saving per run",
        report.saving_per_run_nano_usd,
        formatFloatUsd,
        "needs runs in both cohorts",
      ),
      renderEstimateTile(
        "Measured change in good runs",
        report.good_rate_change,
        formatPercentagePoints,
        "needs outcomes in both cohorts",
      ),
      renderTile(
        "Estimated saving in all",
        renderMoney(report.estimated_saving_nano_usd),
        "from receipts, not from the holdout",
      ),
    ),
    renderCard(
      {
        title: "Routed against held out",
        description: "Runs are split, so the run is the unit. Bars are 95% intervals.",
      },
      renderTable("Holdout", columns, cohorts),
    ),
  ];
}
