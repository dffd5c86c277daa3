// One call's record, as the drawer and the Playground show it.

import { h } from "../lib/dom.js";
import { EMPTY_VALUE, formatDuration, formatTimestamp, formatWeights } from "../lib/format.js";
import { analytics } from "../lib/rpc.js";
import { session } from "../lib/session.js";
import { buildPageUrl } from "../lib/url.js";
import { renderMeter, renderTokenBreakdown } from "./bars.js";
import {
  renderBadge,
  renderCode,
  renderDescriptionList,
  renderExactMoney,
  renderLink,
  renderMutedText,
  renderNotice,
  renderTwoLines,
} from "./blocks.js";
import { renderTable } from "./table.js";

const STATUS_TONES = {
  answered: "success",
  cached: "accent",
  blocked: "warning",
  failed: "error",
  abandoned: "warning",
};

export const renderStatusBadge = (call) =>
  call.finished ? renderBadge(call.status, STATUS_TONES[call.status]) : renderBadge("unfinished");

export function renderOutcomeBadge({ outcome }) {
  if (!outcome) return renderMutedText(EMPTY_VALUE);
  const negativeSignals = [
    outcome.json_valid === false && "invalid JSON",
    outcome.tool_executed === false && "tool failed",
    outcome.retried && "retried",
    outcome.success === false && "failed",
  ];
  const score = outcome.score !== undefined && `score ${outcome.score.toFixed(2)}`;
  const text = [outcome.verdict, ...negativeSignals, score].filter(Boolean).join(", ");
  return renderBadge(text || (outcome.good ? "good" : "bad"), outcome.good ? "success" : "error");
}

const formatClassification = (call) =>
  call.task_type ? `${call.task_type} · complexity ${call.complexity} · via ${call.classifier}` : "none";

const renderSection = (title, ...contents) =>
  h("section.detail-section", { "aria-label": title }, h("h3", title), contents);

const renderDeclaredLabel = (declared) => renderMutedText(declared ? " declared" : " inferred");

const CANDIDATE_COLUMNS = [
  { title: "Model", cell: (candidate) => renderTwoLines(candidate.model) },
  {
    title: "Score",
    cell: (candidate) =>
      candidate.removed
        ? renderMutedText(`Excluded: ${candidate.removed}`)
        : renderMeter(candidate.score, candidate.score.toFixed(2)),
  },
  ...["Cost", "Latency", "Quality"].map((title) => ({
    title,
    numeric: true,
    cell: (candidate) => (candidate.removed ? EMPTY_VALUE : candidate[`${title.toLowerCase()}_score`].toFixed(2)),
  })),
];

function renderAttemptResult({ skipped, error, error_message }) {
  if (!error) return renderBadge("answered", "success");
  return [skipped ? renderBadge("skipped", "warning") : renderBadge(error, "error"), h(".small.muted", error_message)];
}

const ATTEMPT_COLUMNS = [
  { title: "Model", cell: (attempt) => renderTwoLines(attempt.model, attempt.deployment || attempt.provider) },
  { title: "Result", cell: renderAttemptResult },
  { title: "HTTP", numeric: true, cell: (attempt) => attempt.http_status || EMPTY_VALUE },
  {
    title: "First token",
    numeric: true,
    cell: (attempt) => (attempt.first_token_ms ? formatDuration(attempt.first_token_ms) : EMPTY_VALUE),
  },
  { title: "Time", numeric: true, cell: (attempt) => formatDuration(attempt.duration_ms) },
];

export function renderCallRecord({ call, detail }) {
  const run = session.hasRole("workspace_admin")
    ? renderLink(buildPageUrl("runs", { run: call.run_id }), call.run_id)
    : call.run_id;
  return [
    renderSection(
      "Classification",
      renderDescriptionList([
        ["Labels", formatClassification(call)],
        ["Step class", call.step_class ? [call.step_class, renderDeclaredLabel(detail.step_class_declared)] : "none"],
        ["Tier", call.tier],
        ["Capabilities", detail.capabilities.join(", ")],
        [
          "Thinking",
          [call.thinking || "the model's own", call.thinking_source && renderMutedText(` · ${call.thinking_source}`)],
        ],
      ]),
    ),
    renderSection(
      "Route",
      renderDescriptionList([
        [
          "Requested model",
          [
            call.requested_model || "auto",
            detail.resolved_as !== call.requested_model &&
              detail.resolved_as &&
              renderMutedText(` as ${detail.resolved_as}`),
          ],
        ],
        ["Served by", call.model && [call.model, renderMutedText(call.provider && ` at ${call.deployment || call.provider}`)]],
        ["Decided by", detail.basis],
        ["Policies", detail.policies.join(", ") || "none matched"],
        detail.weights && ["Weights", [formatWeights(detail.weights), renderMutedText(" cost / latency / quality")]],
        detail.cohort && [
          "Rollout",
          [detail.cohort, detail.would_be_model && renderMutedText(` · would have been ${detail.would_be_model}`)],
        ],
        ["Prompt sent", detail.optimized ? "optimised" : "original"],
        ...detail.notes.map((note) => ["Note", note]),
      ]),
      detail.candidates.length > 0 && renderTable("Candidates", CANDIDATE_COLUMNS, detail.candidates),
    ),
    renderSection(
      "Attempts",
      renderTable("Attempts", ATTEMPT_COLUMNS, detail.attempts, {
        emptyState: renderMutedText("Nothing was sent to a provider."),
      }),
    ),
    renderSection(
      "Cost and receipt",
      renderDescriptionList([
        [
          "Cost",
          [
            renderExactMoney(call.cost_nano_usd),
            call.estimated && renderMutedText(" estimated"),
            detail.platform && renderMutedText(" on platform keys"),
          ],
        ],
        detail.baseline && [
          "Baseline",
          [renderExactMoney(detail.baseline_cost_nano_usd), renderMutedText(` on ${detail.baseline}`)],
        ],
        ["Saving", renderExactMoney(call.saving_nano_usd)],
        ["Classifier", renderExactMoney(detail.overhead_nano_usd)],
        ["Exploration", renderExactMoney(detail.exploration_nano_usd)],
      ]),
    ),
    renderSection("Tokens", renderTokenBreakdown(call.tokens)),
    renderSection(
      "Origin",
      renderDescriptionList([
        ["Call", renderCode(call.call_id)],
        ["Agent", call.agent],
        ["Run", call.run_id && [run, renderDeclaredLabel(detail.run_declared)]],
        ["Step", call.step_id && [call.step_id, renderDeclaredLabel(detail.step_declared)]],
        ["Key", [call.key, call.team && renderMutedText(` · team ${call.team}`)]],
        ["User", call.user],
        ["Endpoint", detail.door + (detail.streamed ? ", streamed" : "")],
        ["Finish", [detail.finish_reason, ...detail.failed_checks].filter(Boolean).join(", ")],
        ["Outcome", renderOutcomeBadge(call)],
        ["Configuration", `version ${detail.config_version}`],
      ]),
    ),
    detail.prompt_text && renderSection("Prompt", h("pre", detail.prompt_text)),
    detail.answer_text && renderSection("Answer", h("pre", detail.answer_text)),
  ];
}

export const callDrawer = {
  title: () => "Request",
  async load(call_id) {
    const record = await analytics.GetCall({ call_id });
    const { call, detail } = record;
    return [
      h(
        ".row",
        renderStatusBadge(call),
        renderMutedText(`${formatTimestamp(call.time)} · ${formatDuration(call.duration_ms)}`),
      ),
      detail.error_message && renderNotice("error", detail.error_message),
      detail.reason && renderNotice("accent", detail.reason),
      renderCallRecord(record),
    ];
  },
};
