import { h, setChildren } from "../../lib/dom.js";
import { formatEnumValue, formatWeights } from "../../lib/format.js";
import { policy } from "../../lib/rpc.js";
import {
  renderBadge,
  renderCard,
  renderDescriptionList,
  renderEmptyState,
  renderMoney,
  renderMutedText,
} from "../../ui/blocks.js";
import { renderSelectField, renderTextAreaField, renderTextField } from "../../ui/fields.js";
import { renderColumns, renderForm } from "../../ui/form.js";

/** Module-level, so that the sample persists while policies are edited. */
export const sample = { text: "Summarize this paragraph: the launch moved to March because the supplier was late." };

export function renderPolicyDecision({ labels, allowed, ruling: decision, weights }) {
  const restrictedProviders = Object.keys(decision?.fenced_providers ?? {});
  const details = renderDescriptionList([
    ["Result", allowed ? renderBadge("allowed", "success") : renderBadge(`blocked by ${decision.blocked_by}`, "error")],
    ["Labels", `${formatEnumValue(labels.task_type, "TASK_TYPE")} · complexity ${labels.complexity}`],
    ["Step class", formatEnumValue(labels.step_class, "STEP_CLASS") || "none"],
    ["Policies", decision?.policies.join(", ") || "none matched"],
    weights && ["Weights", [h("strong", formatWeights(weights)), renderMutedText(" cost / latency / quality")]],
    decision?.force_model && ["Forced model", decision.force_model],
    restrictedProviders.length > 0 && ["Restricted providers", restrictedProviders.join(", ")],
    decision?.max_cost_nano_usd && ["Cap", renderMoney(decision.max_cost_nano_usd)],
  ]);
  return h(".inset", { role: "group", "aria-label": "Test result" }, details);
}

export function renderPolicyTester({ saved }) {
  const result = h(
    "div",
    { "aria-live": "polite" },
    h(".inset", renderEmptyState("Not tested yet", "The labels, the policy decision and the weights appear here.")),
  );
  const action = async (values) => setChildren(result, renderPolicyDecision(await policy.Preview(values)));
  const oninput = (event) => (sample.text = event.target.value);
  const fields = [
    renderTextAreaField("text", "Sample", sample.text, { rows: 3, oninput }),
    renderColumns(
      renderSelectField("key", "As key", "", [["", "None"], ...saved.keys.map((key) => key.name)]),
      renderTextField("team", "As team", ""),
      renderTextField("agent", "As agent", ""),
    ),
  ];
  const description = "The rules classify the sample and the saved policies are applied to it. No model is called.";
  return renderCard(
    { title: "Test against a sample", description },
    h(".two-columns", renderForm({ submit: "Test", action }, fields), result),
  );
}
