// A chart over time: stacked bars or lines, with axes, a legend, and a tooltip for the pointer and the arrow keys.

import { h, setChildren, svg } from "../lib/dom.js";
import { renderLegend, renderSwatch } from "./bars.js";

const HEIGHT = 220;
const MARGIN = { top: 10, right: 8, bottom: 24, left: 58 };
const DAY_SECONDS = 86_400;
const LABEL_WIDTH = 84;
// Seconds between the labels of a time axis.
const TIME_TICK_INTERVALS = [1, 60]
  .flatMap((unit) => [1, 2, 5, 10, 15, 30].map((multiple) => multiple * unit))
  .concat([1, 2, 3, 6, 12].map((hours) => hours * 3600));

/** Returns round tick values that cover `low` to `high`, at an integer interval. */
export function computeTicks(low, high) {
  const minStep = Math.max((high - low) / 4, 1);
  const power = 10 ** Math.floor(Math.log10(minStep));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= minStep);
  const first = Math.floor(low / step);
  const last = Math.max(Math.ceil(high / step), first + 1);
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
}

function formatTimeLabel(time, intervalSeconds, { includeDate }) {
  const dateFormat = { month: "short", day: "numeric" };
  if (intervalSeconds >= DAY_SECONDS)
    return new Date(time).toLocaleDateString("en-US", { ...dateFormat, timeZone: "UTC" });
  const timeFormat = {
    hour: "2-digit",
    minute: "2-digit",
    second: intervalSeconds < 60 ? "2-digit" : undefined,
    hourCycle: "h23",
  };
  return new Date(time).toLocaleString("en-US", includeDate ? { ...dateFormat, ...timeFormat } : timeFormat);
}

/**
 * `points` have a `time`. Each of `series` is `{name, color, value(point)}`, where `null` is a gap.
 * `formatTick` formats the value axis, and `formatTooltip` the values in the tooltip.
 */
export function renderTimeChart({
  label,
  points,
  intervalSeconds,
  series,
  formatTick,
  formatTooltip = formatTick,
  lines = false,
}) {
  const values = points.map((point) => series.map((entry) => entry.value(point)));
  const spans = values.map(lines ? (row) => row.map((value) => [0, Number(value)]) : stackValues);
  const bounds = spans.flat(2);
  const ticks = computeTicks(Math.min(0, ...bounds), Math.max(0, ...bounds));
  const plotHeight = HEIGHT - MARGIN.top - MARGIN.bottom;
  const scaleY = (value) => MARGIN.top + plotHeight * (1 - (value - ticks[0]) / (ticks.at(-1) - ticks[0]));
  let bandWidth = 0;
  let selectedIndex = points.length;
  const scaleX = (index) => MARGIN.left + bandWidth * (index + 0.5);

  const cursor = svg("rect.cursor", { y: MARGIN.top, height: plotHeight });
  const tooltip = h(".tooltip", { hidden: true, "aria-live": "polite" });
  const canvas = svg("svg", { height: HEIGHT, "aria-hidden": "true" });

  function renderBars({ color }, seriesIndex) {
    const width = Math.min(bandWidth * 0.72, 36);
    return spans.map((row, index) => {
      const [top, bottom] = row[seriesIndex].map(scaleY).sort((a, b) => a - b);
      return (
        bottom > top &&
        svg("rect", { x: scaleX(index) - width / 2, y: top, width, height: bottom - top, style: { fill: color } })
      );
    });
  }

  function renderLine({ color }, seriesIndex) {
    const buildPathSegment = (row, index) => {
      if (row[seriesIndex] === null) return "";
      // `h0` draws a dot where a value has no neighbour.
      return `${(values[index - 1]?.[seriesIndex] ?? null) === null ? "M" : "L"}${scaleX(index)},${scaleY(row[seriesIndex])}h0`;
    };
    return svg("path.line", { d: values.map(buildPathSegment).join(""), style: { stroke: color } });
  }

  function drawChart(width) {
    bandWidth = (width - MARGIN.left - MARGIN.right) / points.length;
    const minTickInterval = Math.ceil(LABEL_WIDTH / bandWidth) * intervalSeconds;
    const unit = Math.max(intervalSeconds, DAY_SECONDS);
    const tickInterval =
      TIME_TICK_INTERVALS.find((interval) => interval >= minTickInterval && interval % intervalSeconds === 0) ??
      Math.ceil(minTickInterval / unit) * unit;
    const includeDate = points.length * intervalSeconds > 1.5 * DAY_SECONDS;
    const renderGridline = (value) => [
      svg("line.gridline", { x1: MARGIN.left, x2: width - MARGIN.right, y1: scaleY(value), y2: scaleY(value) }),
      svg("text", { x: MARGIN.left - 8, y: scaleY(value) + 4, "text-anchor": "end" }, formatTick(value)),
    ];
    const renderTimeTick = ({ time }, index) =>
      (Date.parse(time) / 1000) % tickInterval === 0 &&
      scaleX(index) < width - LABEL_WIDTH / 3 &&
      svg(
        "text",
        { x: scaleX(index), y: HEIGHT - 6, "text-anchor": "middle" },
        formatTimeLabel(time, intervalSeconds, { includeDate }),
      );
    setChildren(
      canvas,
      ticks.map(renderGridline),
      points.map(renderTimeTick),
      cursor,
      series.map(lines ? renderLine : renderBars),
    );
  }

  function selectPoint(index) {
    selectedIndex = Math.min(Math.max(index, 0), points.length - 1);
    const renderTooltipRow = ({ name, color }, seriesIndex) => {
      const value = values[selectedIndex][seriesIndex];
      return h(
        ".row",
        renderSwatch(color),
        name,
        h("strong.align-end", value === null ? "no calls" : formatTooltip(value)),
      );
    };
    setChildren(
      tooltip,
      h(".muted", formatTimeLabel(points[selectedIndex].time, intervalSeconds, { includeDate: true })),
      series.map(renderTooltipRow),
    );
    tooltip.hidden = false;
    const left =
      scaleX(selectedIndex) > container.clientWidth / 2
        ? scaleX(selectedIndex) - tooltip.offsetWidth - 14
        : scaleX(selectedIndex) + 14;
    tooltip.style.left = `${Math.max(left, 0)}px`;
    cursor.setAttribute("x", scaleX(selectedIndex) - bandWidth / 2);
    cursor.setAttribute("width", bandWidth);
  }

  function hideTooltip() {
    tooltip.hidden = true;
    cursor.setAttribute("width", 0);
  }

  function onkeydown(event) {
    const target = { ArrowLeft: selectedIndex - 1, ArrowRight: selectedIndex + 1, Home: 0, End: points.length }[
      event.key
    ];
    if (target === undefined) return;
    event.preventDefault();
    selectPoint(target);
  }

  const trackPointer = (event) =>
    selectPoint(Math.floor((event.clientX - container.getBoundingClientRect().left - MARGIN.left) / bandWidth));
  const listeners = {
    onkeydown,
    onpointermove: trackPointer,
    onpointerdown: trackPointer,
    onpointerleave: hideTooltip,
    onblur: hideTooltip,
  };
  const name = `${label}. The arrow keys read its values.`;
  const container = h(".chart", { tabindex: 0, role: "group", "aria-label": name, ...listeners }, canvas, tooltip);
  new ResizeObserver(([{ contentRect }]) => contentRect.width && drawChart(contentRect.width)).observe(container);
  return [container, renderLegend(series)];
}

/** Returns `[start, end]` for each value in `row`. Positive values stack up from zero, and negative ones down. */
function stackValues(row) {
  const totalsBySign = { true: 0, false: 0 };
  return row.map(Number).map((value) => [totalsBySign[value < 0], (totalsBySign[value < 0] += value)]);
}
