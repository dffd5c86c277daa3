// Horizontal bars that show shares of a total.

import { h } from "../lib/dom.js";
import { computeShare, formatCount, formatPercent } from "../lib/format.js";
import { TOKEN_CLASSES } from "../lib/labels.js";

export const getSeriesColor = (index) => `var(--series-${(index % 6) + 1})`;

export const renderSwatch = (background) => h("span.swatch", { style: { background } });

export const renderLegend = (series) =>
  h(
    ".legend",
    series.map((entry) => h("span", renderSwatch(entry.color), entry.name)),
  );

/** Renders a bar filled to `share` (0 to 1), labelled with `text`. */
export function renderMeter(share, text, background = getSeriesColor(0)) {
  const width = `${Math.min(Math.max(share, 0), 1) * 100}%`;
  return h(".meter", h(".track", h("span", { style: { width, background } })), h("span", text));
}

/** Renders `parts`, each `{name, value, color}`, as one stacked bar and a list of their shares. */
export function renderStackedBar(parts) {
  const total = parts.reduce((sum, part) => sum + Number(part.value), 0);
  const renderSegment = (part) =>
    Number(part.value) > 0 &&
    h("span", {
      title: `${part.name}: ${formatCount(part.value)}`,
      style: { "flex-grow": part.value, background: part.color },
    });
  const renderListItem = (part) =>
    h(
      "li.row",
      renderSwatch(part.color),
      part.name,
      h("span.align-end", formatCount(part.value)),
      h("span.share", formatPercent(computeShare(part.value, total))),
    );
  return [h(".stacked-bar", parts.map(renderSegment)), h("ul.breakdown-list", parts.map(renderListItem))];
}

export const renderTokenBreakdown = (tokens = {}) =>
  renderStackedBar(
    Object.entries(TOKEN_CLASSES).map(([field, name], index) => ({
      name,
      value: tokens[field] ?? 0,
      color: getSeriesColor(index),
    })),
  );

export const sumTokens = (tokens = {}) =>
  Object.values(tokens).reduce((sum, tokenCount) => sum + BigInt(tokenCount), 0n);
