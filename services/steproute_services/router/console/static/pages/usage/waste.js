import { h } from "../../lib/dom.js";
import { formatCount, formatPercent } from "../../lib/format.js";
import { analytics } from "../../lib/rpc.js";
import { buildPageUrl } from "../../lib/url.js";
import { renderCard, renderMoney, renderMutedText, renderTwoLines } from "../../ui/blocks.js";
import { getFilterParams, renderNoCalls } from "../../ui/filters.js";
import { renderRowLink, renderTable } from "../../ui/table.js";

const createMoneyColumn = (title, field) => ({
  title,
  numeric: true,
  cell: (step) => (step[field] === "0" ? renderMutedText("0") : renderMoney(step[field])),
});
const buildRequestsUrl = ({ agent, step_id }) =>
  buildPageUrl("observability", { ...getFilterParams(), agent, step_id });

const COLUMNS = [
  {
    title: "Step",
    cell: (step) => renderTwoLines(renderRowLink(buildRequestsUrl(step), step.step_id || "(none)"), step.agent),
  },
  {
    title: "Cheapest confirmed",
    cell: (step) => h(".truncate", step.cheapest_confirmed_model || renderMutedText("none yet")),
  },
  { title: "Calls", numeric: true, cell: (step) => formatCount(step.calls) },
  { title: "Cache hit rate", numeric: true, cell: (step) => formatPercent(step.cache_hit_rate) },
  createMoneyColumn("Cost", "cost_nano_usd"),
  createMoneyColumn("Retries", "retry_nano_usd"),
  createMoneyColumn("Rejections", "rejection_nano_usd"),
  createMoneyColumn("Cache misses", "cache_miss_nano_usd"),
  createMoneyColumn("Costlier model", "model_gap_nano_usd"),
  { title: "Waste", numeric: true, cell: (step) => h("strong", renderMoney(step.waste_nano_usd)) },
];

export async function loadWasteView(filter) {
  const { steps } = await analytics.ListSteps({ filter, page_size: 100 });
  const description =
    "Avoidable cost: answers retried or rejected, prompt caches missed, and models more expensive than one that is confirmed for the step.";
  return renderCard(
    { title: "The most wasteful steps", description },
    renderTable("Waste by step", COLUMNS, steps, { emptyState: renderNoCalls() }),
  );
}
