// Shows the five stages of a call, updated as routing data arrives.

import { h, setChildren } from "../../lib/dom.js";
import { formatDuration, formatEnumValue, formatPlural, formatWeights } from "../../lib/format.js";

const STAGES = {
  Classify: "Task type and complexity",
  Policy: "The rules that apply",
  Match: "Models that can serve it",
  Score: "Cost, latency and quality",
  Dispatch: "The provider's answer",
};
// The stage at which a call failed.
const STAGE_BY_ERROR_REASON = {
  blocked: "Policy",
  budget_exceeded: "Policy",
  rate_limited: "Policy",
  no_matching_model: "Match",
  unknown_model: "Match",
  invalid_request: "Classify",
  forbidden: "Classify",
};

export class StageTracker {
  #stages = Object.fromEntries(Object.keys(STAGES).map((name) => [name, h("li", { "aria-label": name })]));
  element = h("ol.stage-tracker", { "aria-label": "Routing stages" }, Object.values(this.#stages));

  constructor(state) {
    for (const [name, description] of Object.entries(STAGES)) this.#setStage(name, state, "", description);
  }

  /** `state` is `expected` for a prediction by `Decide`, which never overwrites data from the call itself. */
  showRouting({ labels, policies }, state) {
    const stepClass = formatEnumValue(labels.step_class, "STEP_CLASS");
    const labelsText = `${formatEnumValue(labels.task_type, "TASK_TYPE")} · ${formatEnumValue(labels.source, "CLASSIFIER_SOURCE")}`;
    this.#setStage("Classify", state, labelsText, `complexity ${labels.complexity}${stepClass && ` · ${stepClass}`}`);
    this.#setStage("Policy", state, `${policies.length} matched`, policies.join(", ") || "No policy applies");
  }

  showCandidates({ candidates, weights }, state) {
    const eligible = candidates.filter((candidate) => !candidate.removed);
    const excludedCount = candidates.length - eligible.length;
    // A model that was fixed beforehand is the only match, and has no score.
    this.#setStage(
      "Match",
      state,
      formatPlural(eligible.length || 1, "model"),
      excludedCount ? `${excludedCount} excluded` : "None excluded",
    );
    if (!eligible.length) return this.#setStage("Score", state, "Not needed", "The model was already fixed");
    const best = eligible.reduce((leader, candidate) => (candidate.score > leader.score ? candidate : leader));
    this.#setStage(
      "Score",
      state,
      `${best.model} · ${best.score.toFixed(2)}`,
      weights && `weights ${formatWeights(weights)}`,
    );
  }

  showDispatch({ model, provider, attempts, cached }, state) {
    const totalDuration = formatDuration(attempts.reduce((sum, attempt) => sum + attempt.duration_ms, 0));
    const progress = state === "done" ? `${formatPlural(attempts.length, "attempt")} · ${totalDuration}` : "answering";
    this.#setStage("Dispatch", state, model, cached ? "From the response cache" : `${provider} · ${progress}`);
  }

  showFailure(reason) {
    const names = Object.keys(STAGES);
    const failedIndex = names.indexOf(STAGE_BY_ERROR_REASON[reason] ?? "Dispatch");
    names.forEach((name, index) => {
      if (index === failedIndex) this.#setStage(name, "failed", reason.replaceAll("_", " "), STAGES[name]);
      else if (index > failedIndex) this.#setStage(name, "idle", "", "Not reached");
      else if (this.#stages[name].dataset.state === "waiting") this.#setStage(name, "idle", "", STAGES[name]);
    });
  }

  #setStage(name, state, value, note) {
    const stage = this.#stages[name];
    if (state === "expected" && stage.dataset.state !== "waiting") return;
    stage.dataset.state = state;
    setChildren(stage, h(".stage", name), h("strong", value), h(".small.muted", note));
  }
}
