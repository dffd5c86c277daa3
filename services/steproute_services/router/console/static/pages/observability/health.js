import { h } from "../../lib/dom.js";
import {
  computeShare,
  EMPTY_VALUE,
  formatCompactNumber,
  formatCount,
  formatDuration,
  formatPercent,
  formatPlural,
  formatTimestamp,
} from "../../lib/format.js";
import { analytics } from "../../lib/rpc.js";
import { getSeriesColor } from "../../ui/bars.js";
import { renderBadge, renderCard, renderMutedText, renderNotice, renderTile, renderTwoLines } from "../../ui/blocks.js";
import { renderTimeChart } from "../../ui/chart.js";
import { renderNoCalls } from "../../ui/filters.js";
import { renderTable } from "../../ui/table.js";

const RESULT_SERIES = [
  ["answered", getSeriesColor(0)],
  ["cached", getSeriesColor(1)],
  ["blocked", getSeriesColor(2)],
  ["abandoned", "var(--text-faint)"],
  ["failed", "var(--error)"],
].map(([name, color]) => ({ name, color, value: (point) => point[name] }));

const PERCENTILES = ["p50", "p95", "p99"];
const LATENCY_SERIES = PERCENTILES.map((name, index) => ({
  name,
  color: getSeriesColor(index),
  value: (point) => (Number(point.answered) ? point.latency[name] : null),
}));

function renderBreakerState({ breaker_open_seconds: remainingSeconds }) {
  if (remainingSeconds === undefined) return EMPTY_VALUE;
  return remainingSeconds
    ? renderBadge(`open for ${formatDuration(Math.ceil(remainingSeconds) * 1000)} more`, "error")
    : renderBadge("closed", "success");
}

const MODEL_COLUMNS = [
  { title: "Model", cell: (row) => renderTwoLines(row.model, row.provider) },
  { title: "Breaker now", cell: renderBreakerState },
  {
    title: "Skipped",
    cell: ({ skipped, last_skip_time: lastSkipTime }) =>
      renderTwoLines(formatCount(skipped), lastSkipTime && `last on ${formatTimestamp(lastSkipTime)}`),
  },
  { title: "Attempts", numeric: true, cell: (row) => formatCount(row.attempts) },
  {
    title: "Failures",
    numeric: true,
    cell: (row) => `${formatCount(row.failures)} · ${formatPercent(computeShare(row.failures, row.attempts))}`,
  },
  ...PERCENTILES.map((title) => ({
    title,
    numeric: true,
    cell: ({ latency }) => (latency?.[title] ? formatDuration(latency[title]) : EMPTY_VALUE),
  })),
];

export async function loadHealthView(filter) {
  const {
    totals,
    series: points,
    interval_seconds: intervalSeconds,
    models,
    pipeline,
  } = await analytics.GetHealth({ filter });
  const lagTile = renderTile(
    "Pipeline lag",
    pipeline.lag_seconds ? formatDuration(pipeline.lag_seconds * 1000) : "None",
    `${formatPlural(pipeline.pending_batches, "batch", "batches")} waiting · ${pipeline.transport}`,
  );
  const warnings = [
    pipeline.problem && renderNotice("error", `Reports are not being updated: ${pipeline.problem}`),
    Number(pipeline.dead_letters) > 0 &&
      renderNotice(
        "warning",
        `${formatPlural(pipeline.dead_letters, "event")} could not be read, and no report counts them.`,
      ),
  ];
  const description =
    "A model is skipped while its breaker is open after failures, if it has no credential, or if it cannot take the request.";
  const breakersCard = renderCard(
    { title: "Models and breakers", description },
    renderTable("Models and breakers", MODEL_COLUMNS, models, {
      emptyState: renderMutedText("No request reached a provider."),
    }),
  );
  if (!totals || !Number(totals.calls)) {
    return [warnings, h(".tiles", lagTile), totals && h(".card", renderNoCalls()), models.length > 0 && breakersCard];
  }

  const formatShareOfCalls = (callCount) => formatPercent(computeShare(callCount, totals.calls));
  const { p50 = 0, p95 = 0, p99 = 0 } = totals.latency ?? {};
  const renderChartCard = (label, options) =>
    renderCard({ title: label }, renderTimeChart({ label, points, intervalSeconds, ...options }));
  return [
    warnings,
    h(
      ".tiles",
      renderTile(
        "Answered",
        formatShareOfCalls(Number(totals.answered) + Number(totals.cached)),
        `of ${formatPlural(totals.calls, "request")}`,
      ),
      renderTile(
        "Failed",
        formatCount(totals.failed),
        `${formatCount(totals.blocked)} blocked · ${formatCount(totals.abandoned)} abandoned`,
      ),
      renderTile("Median latency", formatDuration(p50), `p95 ${formatDuration(p95)} · p99 ${formatDuration(p99)}`),
      renderTile(
        "Retried",
        formatShareOfCalls(totals.retried),
        `${formatCount(totals.retried)} needed another attempt`,
      ),
      lagTile,
    ),
    h(
      ".two-columns",
      renderChartCard("Results", {
        series: RESULT_SERIES,
        formatTick: formatCompactNumber,
        formatTooltip: formatCount,
      }),
      renderChartCard("Latency", { series: LATENCY_SERIES, formatTick: formatDuration, lines: true }),
    ),
    breakersCard,
  ];
}
