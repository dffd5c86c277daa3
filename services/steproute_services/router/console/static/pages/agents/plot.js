// A step's candidates, by relative cost and by score difference with its interval.

import { h, setChildren, svg } from "../../lib/dom.js";
import { EMPTY_VALUE, formatPercent } from "../../lib/format.js";
import { renderLegend } from "../../ui/bars.js";

const HEIGHT = 260;
const MARGIN = { top: 20, right: 28, bottom: 42, left: 48 };
const CHARACTER_WIDTH = 6.2;
const LINE_HEIGHT = 13;
const COLORS = {
  Serving: "var(--series-1)",
  Other: "var(--series-2)",
  Excluded: "var(--error)",
  Anchor: "var(--muted)",
};
const EXCLUDED_STANDINGS = ["CANDIDATE_STANDING_FAILED", "CANDIDATE_STANDING_DEMOTED"];

export const formatSigned = (value) =>
  value === undefined
    ? EMPTY_VALUE
    : value.toLocaleString("en-US", { signDisplay: "exceptZero", minimumFractionDigits: 2, maximumFractionDigits: 2 });

export const formatInterval = ({ score_difference_low: low, score_difference_high: high }) =>
  low !== undefined && `${formatSigned(low)} to ${formatSigned(high)}`;

// A square-root scale separates differences of a few hundredths, and still fits the whole range.
const transformScore = (difference) => Math.sign(difference) * Math.sqrt(Math.abs(difference));
const SCORE_TICKS = [-1, -0.5, -0.1, 0, 0.1, 0.5, 1];

export function renderCandidatePlot(step) {
  const getRole = ({ model, standing }) =>
    model === step.serving ? "Serving" : EXCLUDED_STANDINGS.includes(standing) ? "Excluded" : "Other";
  const candidates = step.candidates
    .filter((candidate) => candidate.score_difference !== undefined && candidate.relative_cost !== undefined)
    .map((candidate) => ({ ...candidate, role: getRole(candidate) }))
    .sort((a, b) => (b.role === "Serving") - (a.role === "Serving"));
  const points = [{ model: step.anchor, role: "Anchor", relative_cost: 1, score_difference: 0 }, ...candidates];
  const logCosts = points.map((point) => Math.log10(Math.max(point.relative_cost, 0.001)));
  const minLogCost = Math.floor(Math.min(-1, ...logCosts));
  const maxLogCost = Math.max(...logCosts);
  const plotHeight = HEIGHT - MARGIN.top - MARGIN.bottom;
  const bounds = candidates.flatMap((point) => [point.score_difference_low, point.score_difference_high]);
  const maxScore = SCORE_TICKS.find((tick) => tick >= Math.max(0.1, ...bounds));
  const minScore = SCORE_TICKS.findLast((tick) => tick <= Math.min(-0.1, -step.max_score_loss, ...bounds));
  const [high, low] = [maxScore, minScore].map(transformScore);
  const scaleY = (difference) => MARGIN.top + (plotHeight * (high - transformScore(difference))) / (high - low);
  const canvas = svg("svg", { height: HEIGHT, "aria-hidden": "true" });

  function drawPlot(width) {
    const right = width - MARGIN.right;
    const scaleX = (logCost) =>
      MARGIN.left + ((right - MARGIN.left) * (logCost - minLogCost)) / (maxLogCost - minLogCost);
    const renderRule = (className, y) => svg(`line.${className}`, { x1: MARGIN.left, x2: right, y1: y, y2: y });
    const renderText = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
    const labelBoxes = [];

    /** Labels a point above or else below its interval. A label that would overlap an earlier one is omitted. */
    function renderLabel(text, x, top, bottom) {
      const length = text.length * CHARACTER_WIDTH;
      const left = Math.max(Math.min(x - length / 2, width - length), MARGIN.left);
      const isFree = (baseline) =>
        labelBoxes.every(
          (box) => Math.abs(box.baseline - baseline) >= LINE_HEIGHT || box.left > left + length || box.right < left,
        );
      const baseline = [top - 8, bottom + 16].find(isFree);
      if (baseline === undefined) return null;
      labelBoxes.push({ left, right: left + length, baseline });
      return renderText(left + length / 2, baseline, "middle", text);
    }

    function renderPoint(point, index) {
      const [x, y] = [scaleX(logCosts[index]), scaleY(point.score_difference)];
      const [top, bottom] = [point.score_difference_high ?? 0, point.score_difference_low ?? 0].map(scaleY);
      const interval = formatInterval(point);
      const summary = `${formatPercent(point.relative_cost)} of the cost, score ${formatSigned(point.score_difference)}`;
      return svg(
        "g",
        { style: { color: COLORS[point.role] } },
        svg("title", `${point.model}: ${summary}${interval ? ` (${interval})` : ""}`),
        svg("line.interval", { x1: x, x2: x, y1: top, y2: bottom }),
        svg(point.cascade ? "circle.cascade" : "circle", { cx: x, cy: y, r: 4.5 }),
        (!point.cascade || point.role === "Serving") && renderLabel(point.model, x, top, bottom),
      );
    }

    const costTicks = Array.from({ length: Math.floor(maxLogCost) - minLogCost + 1 }, (_, index) => minLogCost + index);
    setChildren(
      canvas,
      SCORE_TICKS.filter((tick) => tick >= minScore && tick <= maxScore).map((tick) => [
        renderRule("gridline", scaleY(tick)),
        renderText(MARGIN.left - 8, scaleY(tick) + 4, "end", formatSigned(tick)),
      ]),
      costTicks.map((tick) => renderText(scaleX(tick), HEIGHT - 22, "middle", formatPercent(10 ** tick))),
      renderText((MARGIN.left + right) / 2, HEIGHT - 6, "middle", "Cost against anchor"),
      renderRule("threshold", scaleY(-step.max_score_loss)),
      points.map(renderPoint).reverse(),
    );
  }

  const label = `Score difference by cost for ${step.step_id}`;
  const container = h(".chart.candidate-plot", { role: "img", "aria-label": label }, canvas);
  new ResizeObserver(([entry]) => entry.contentRect.width && drawPlot(entry.contentRect.width)).observe(container);
  const legend = Object.entries(COLORS).map(([name, color]) => ({ name, color }));
  const caption = "Score difference with 95% bounds. Rings are cascades, and the dashed line is the max score loss.";
  return h("div", h(".small.muted", caption), container, renderLegend(legend));
}
