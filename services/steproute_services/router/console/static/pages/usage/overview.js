// The summary tiles and the time series of a usage report.

import { h } from "../../lib/dom.js";
import { computeShare, formatCompactNumber, formatCount, formatDuration, formatPercent } from "../../lib/format.js";
import { TOKEN_CLASSES } from "../../lib/labels.js";
import { formatExactUsd, formatFloatUsd } from "../../lib/money.js";
import { getSeriesColor, sumTokens } from "../../ui/bars.js";
import { renderMoney, renderTile } from "../../ui/blocks.js";
import { renderTimeChart } from "../../ui/chart.js";

const createSeries = (name, field, index) => ({
  name,
  color: getSeriesColor(index),
  value: (point) => point.totals?.[field] ?? 0,
});
const USD_FORMATTERS = { formatTick: formatFloatUsd, formatTooltip: formatExactUsd };
const COUNT_FORMATTERS = { formatTick: formatCompactNumber, formatTooltip: formatCount };

export const MEASURES = {
  cost: {
    label: "Cost",
    series: [
      createSeries("Answers", "cost_nano_usd", 0),
      createSeries("Classifier", "overhead_nano_usd", 1),
      createSeries("Exploration", "exploration_nano_usd", 2),
    ],
    ...USD_FORMATTERS,
  },
  saving: { label: "Saving", series: [createSeries("Net saving", "net_saving_nano_usd", 1)], ...USD_FORMATTERS },
  requests: { label: "Requests", series: [createSeries("Requests", "calls", 0)], ...COUNT_FORMATTERS },
  tokens: {
    label: "Tokens",
    series: Object.entries(TOKEN_CLASSES).map(([field, name], index) => ({
      name,
      color: getSeriesColor(index),
      value: (point) => point.totals?.tokens?.[field] ?? 0,
    })),
    ...COUNT_FORMATTERS,
  },
};

export const renderUsageChart = (report, measure) =>
  renderTimeChart({ points: report.series, intervalSeconds: report.interval_seconds, ...MEASURES[measure] });

export function renderSummaryTiles(totals) {
  const tokens = sumTokens(totals.tokens);
  return h(
    ".tiles",
    renderTile("Cost", renderMoney(totals.cost_nano_usd), [
      "plus ",
      renderMoney(totals.overhead_nano_usd),
      " classifier, ",
      renderMoney(totals.exploration_nano_usd),
      " exploration",
    ]),
    renderTile("Net saving", renderMoney(totals.net_saving_nano_usd), [
      "estimated: ",
      renderMoney(totals.saving_nano_usd),
      " less classifier and exploration",
    ]),
    renderTile(
      "Requests",
      formatCount(totals.calls),
      `${formatCount(totals.errors)} unanswered · ${formatCount(totals.cached)} cached`,
    ),
    renderTile(
      "Tokens",
      h("data", { value: tokens, title: formatCount(tokens) }, formatCompactNumber(tokens)),
      `${formatPercent(computeShare(totals.tokens?.cache_read ?? 0, tokens))} read from prompt caches`,
    ),
    renderTile("Mean latency", formatDuration(totals.mean_duration_ms), "arrival to last byte"),
  );
}
