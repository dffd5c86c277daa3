// Outcomes whose ids match no call, step or run.

import { h } from "../../lib/dom.js";
import { EMPTY_VALUE, formatCount, formatTimestamp } from "../../lib/format.js";
import { analytics } from "../../lib/rpc.js";
import { renderCard } from "../../ui/blocks.js";
import { renderTable } from "../../ui/table.js";

const defineIdColumn = (title, field) => ({ title, cell: (outcome) => h(".truncate", outcome[field] || EMPTY_VALUE) });
const COLUMNS = [
  { title: "Reported", cell: (outcome) => h("span.nowrap", formatTimestamp(outcome.time)) },
  { title: "Reason", cell: (outcome) => h("span.nowrap", outcome.reason.replace("_", " ")) },
  defineIdColumn("Call", "call_id"),
  defineIdColumn("Run", "run_id"),
  defineIdColumn("Step", "step_id"),
];

/** Returns a card, or `null` if every outcome matches or analytics is unavailable. */
export async function loadUnmatchedOutcomes(agent) {
  const response = await analytics.ListUnmatchedOutcomes({ agent }).catch(() => null);
  if (!response?.outcomes.length) return null;
  const description = `${formatCount(response.total_count)} in the last 7 days. They have no effect: check the ids that the program reports.`;
  return renderCard(
    { title: "Unmatched outcomes", description },
    renderTable("Unmatched outcomes", COLUMNS, response.outcomes),
  );
}
