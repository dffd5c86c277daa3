// One step's search: its anchor, the status of each candidate, and the serving model.

import { h } from "../../lib/dom.js";
import {
  EMPTY_VALUE,
  formatCount,
  formatDuration,
  formatEnumValue,
  formatPercent,
  formatPlural,
} from "../../lib/format.js";
import { discovery } from "../../lib/rpc.js";
import { buildPageUrl } from "../../lib/url.js";
import { renderMeter } from "../../ui/bars.js";
import {
  notifySaved,
  renderBadge,
  renderButton,
  renderCard,
  renderLink,
  renderMoney,
  renderMutedText,
  renderNotice,
  renderTwoLines,
} from "../../ui/blocks.js";
import { renderSelectField } from "../../ui/fields.js";
import { openFormDialog, renderConfirmButton } from "../../ui/form.js";
import { renderTable } from "../../ui/table.js";
import { formatInterval, formatSigned, renderCandidatePlot } from "./plot.js";

const STATUS_TONES = {
  confirmed: "success",
  settled: "accent",
  searching: "accent",
  racing: "accent",
  pinned: "warning",
  failed: "error",
  demoted: "error",
};

const renderStatusBadge = (status) => renderBadge(status, STATUS_TONES[status]);
const formatRatio = (part, total) => (Number(total) ? `${formatCount(part)} / ${formatCount(total)}` : EMPTY_VALUE);
const formatConfidence = (candidate) =>
  candidate && (candidate.judged || Number(candidate.outcomes)) ? formatPercent(candidate.confidence) : EMPTY_VALUE;

const describeCascade = (cascade) => [
  `cascade · ${formatPercent(cascade.agreement_rate)} agree`,
  cascade.mean_added_latency_ms !== undefined && [
    " · ",
    renderMoney(cascade.mean_served_cost_nano_usd),
    ` and +${formatDuration(cascade.mean_added_latency_ms)} a call`,
  ],
];

const describeAudits = ({ rate, count, losses, pending }) =>
  pending
    ? `${formatCount(pending)} due after a change`
    : count
      ? `${formatPlural(losses, "loss", "losses")} to the anchor`
      : `${formatPercent(rate)} of calls, once confirmed`;

const createScenarioColumns = (step) => [
  {
    title: "Max score loss",
    cell: ({ max_score_loss: loss }) => [`${loss} `, loss === step.max_score_loss && renderBadge("current", "accent")],
  },
  { title: "Would save", numeric: true, cell: ({ saving }) => formatPercent(saving) },
  { title: "With", cell: ({ model, confirmed }) => renderTwoLines(model, !confirmed && "if more rounds confirm it") },
];

const CANDIDATE_COLUMNS = [
  {
    title: "Candidate",
    cell: (candidate) =>
      candidate.cascade
        ? [h(".truncate", candidate.model), h(".small.muted", describeCascade(candidate.cascade))]
        : renderTwoLines(candidate.model, candidate.provider + (candidate.platform ? " · platform keys" : "")),
  },
  {
    title: "Status",
    cell: (candidate) => [
      renderStatusBadge(formatEnumValue(candidate.standing, "CANDIDATE_STANDING")),
      h(".small.muted.reason", candidate.reason),
    ],
  },
  {
    title: "Cost against anchor",
    cell: ({ relative_cost: cost }) => (cost === undefined ? EMPTY_VALUE : renderMeter(cost, formatPercent(cost))),
  },
  { title: "Matched", numeric: true, cell: (candidate) => formatRatio(candidate.matched, candidate.judged) },
  {
    title: "Good outcomes",
    numeric: true,
    cell: (candidate) => formatRatio(candidate.good_outcomes, candidate.outcomes),
  },
  {
    title: "Score diff.",
    numeric: true,
    cell: (candidate) => renderTwoLines(formatSigned(candidate.score_difference), formatInterval(candidate)),
  },
  { title: "Confidence", numeric: true, cell: formatConfidence },
];

export function renderStepCard(agent, step) {
  const target = { agent, step_id: step.step_id, read_pinned_model: step.pinned_model };
  const phase = formatEnumValue(step.phase, "STEP_PHASE");
  const winner = step.candidates.find((candidate) => candidate.model === step.serving);
  const setPin = async (model) =>
    notifySaved(model ? `Pinned to ${model}.` : "The pin was removed.", await discovery.PinStep({ ...target, model }));
  const models = [...new Set([step.anchor, ...step.candidates.map((candidate) => candidate.model)])].filter(Boolean);
  const openPinDialog = () =>
    openFormDialog(
      { title: `Pin ${step.step_id}`, submit: "Pin", kind: "modal", action: ({ model }) => setPin(model) },
      renderSelectField("model", "Model", step.serving, models, {
        hint: "It serves this step's discovery calls until you remove the pin. Policies still apply.",
      }),
    );
  const resetStep = async () => notifySaved("The search starts again.", await discovery.ResetStep(target));
  const actions = [
    renderStatusBadge(phase),
    phase === "pinned"
      ? renderButton("Remove the pin", () => setPin(""))
      : renderButton("Pin", openPinDialog, { name: `Pin ${step.step_id}` }),
    renderConfirmButton(
      "Reset",
      step.step_id,
      "Its evidence and its pin are deleted. The anchor serves it while the search runs, and is paid for, again.",
      resetStep,
    ),
  ];
  const renderStatistic = (label, value, note) =>
    h("div", h("dt", label), h("dd", renderTwoLines(h("strong", value), note)));
  return renderCard(
    { title: step.step_id, description: step.summary, actions },
    step.paused && renderNotice("warning", `Paused: ${step.paused}`),
    step.trouble && renderNotice("warning", `The latest round gave no evidence: ${step.trouble}`),
    step.judge_warning && renderNotice("warning", step.judge_warning),
    step.provider_to_connect &&
      renderNotice(
        "accent",
        "The winner runs on platform keys. On your own, it would have saved ",
        renderMoney(step.savings?.on_offer_nano_usd ?? 0),
        " so far. ",
        renderLink(buildPageUrl("models", { view: "providers" }), `Connect ${step.provider_to_connect}`),
      ),
    h(
      "dl.statistics",
      renderStatistic("Anchor", step.anchor || EMPTY_VALUE, [renderMoney(step.anchor_mean_cost_nano_usd), " a call"]),
      renderStatistic(
        "Serving",
        step.serving || "As routed",
        winner && [renderMoney(winner.mean_cost_nano_usd), " a call"],
      ),
      renderStatistic("Confidence", formatConfidence(winner), `of a loss under ${step.max_score_loss}`),
      renderStatistic(
        "Score difference",
        formatSigned(winner?.score_difference),
        `from the anchor's ${step.anchor_score.toFixed(2)}`,
      ),
      renderStatistic("Saving realised", renderMoney(step.savings?.realised_nano_usd ?? 0), [
        renderMoney(step.savings?.exploration_nano_usd ?? 0),
        " to find",
      ]),
      renderStatistic("Judge", step.judges[0] ?? EMPTY_VALUE, step.judges.slice(1).join(", ")),
      renderStatistic("Audits", formatCount(step.audits.count), describeAudits(step.audits)),
    ),
    step.scenarios.length > 0 &&
      h(
        ".tradeoff",
        renderCandidatePlot(step),
        renderTable(`Savings by max score loss for ${step.step_id}`, createScenarioColumns(step), step.scenarios),
      ),
    renderTable(`Candidates for ${step.step_id}`, CANDIDATE_COLUMNS, step.candidates, {
      emptyState: renderMutedText("No cheaper model has been tried."),
    }),
  );
}
