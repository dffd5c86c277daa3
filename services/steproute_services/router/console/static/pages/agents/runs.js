// An agent's routed runs and control runs, its reverted changes, and its searches on whole runs.

import { h } from "../../lib/dom.js";
import { EMPTY_VALUE, formatCount } from "../../lib/format.js";
import { renderCard, renderMoney, renderNotice, renderTwoLines } from "../../ui/blocks.js";
import { renderTable } from "../../ui/table.js";
import { formatSigned } from "./plot.js";

const formatEstimate = ({ value, low, high }, format) => `${format(value)} (${format(low)} to ${format(high)})`;

const GROUP_COLUMNS = [
  { title: "Group", cell: ({ name, status }) => renderTwoLines(name, status.replace("_", " ")) },
  { title: "Runs", numeric: true, cell: ({ runs }) => formatCount(runs) },
  {
    title: "Score (95% interval)",
    numeric: true,
    cell: ({ score }) => (score ? formatEstimate(score, (value) => value.toFixed(2)) : EMPTY_VALUE),
  },
  {
    title: "Cost per run",
    numeric: true,
    cell: (group) => (group.score ? renderMoney(group.mean_cost_nano_usd) : EMPTY_VALUE),
  },
];

export function renderRunCards(comparison) {
  const { summary, control_percent, routed, control, score_difference, reversions, searches } = comparison;
  return [
    renderCard(
      { title: "Run outcomes", description: `${control_percent}% of runs stay on the anchors. ${summary}` },
      reversions.map(({ candidate, step_id, reason }) =>
        renderNotice("warning", `Reverted ${candidate} on ${step_id}. ${reason}`),
      ),
      renderTable("Run groups", GROUP_COLUMNS, [routed, control]),
      score_difference && h("p", `Routed less control: ${formatEstimate(score_difference, formatSigned)}`),
    ),
    searches.map(({ step_id, groups }) =>
      renderCard(
        { title: `Search on whole runs for ${step_id}` },
        renderTable(`Run groups of ${step_id}`, GROUP_COLUMNS, groups),
      ),
    ),
  ];
}
