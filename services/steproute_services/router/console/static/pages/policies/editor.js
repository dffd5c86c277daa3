import { h, setChildren } from "../../lib/dom.js";
import { CAPABILITIES, STEP_CLASSES, STRATEGIES, TASK_TYPES } from "../../lib/enums.js";
import { createVersionedAdmin, policy as policyService } from "../../lib/rpc.js";
import { notifySaved, renderButton } from "../../ui/blocks.js";
import {
  renderCheckboxField,
  renderIntegerField,
  renderListField,
  renderSelectField,
  renderSwitchField,
  renderTextAreaField,
  renderTextField,
} from "../../ui/fields.js";
import { getSaveOptions, openFormDialog, renderColumns, renderFieldset, runFormAction } from "../../ui/form.js";
import { renderPolicyDecision, sample } from "./tester.js";

const COMPLEXITY_CHOICES = [["", "Any"], "1", "2", "3", "4", "5"];

const buildPolicy = ({ cached, cache, sample: _, ...policy }) => ({
  ...policy,
  cache: cached ? (cache ?? {}) : undefined,
});

const getPolicyPaths = (formPaths) =>
  formPaths.filter((path) => path !== "sample").map((path) => (path.startsWith("cache") ? "cache" : path));

/** Opens the editor for `policy`, or for a new policy if it is undefined. */
export function editPolicy(workspace, policy) {
  const { effective } = workspace;
  const { when = {}, cache, ...then } = policy ?? {};
  const providers = effective.providers.map((provider) => provider.name);
  const models = effective.models.filter((model) => model.enabled && !model.embedding).map((model) => model.name);
  const result = h("div", { "aria-live": "polite" });

  const cacheSwitch = renderSwitchField("cached", "Reuse answers to identical requests", Boolean(cache));
  const ttlField = renderIntegerField("cache.ttl_seconds", "Cache TTL in seconds", cache?.ttl_seconds, {
    placeholder: "3600",
  });
  ttlField.hidden = !cache;
  cacheSwitch.addEventListener("change", () => (ttlField.hidden = !cacheSwitch.read()));

  async function action(values, { paths }) {
    const request = { policy: buildPolicy(values), ...getSaveOptions(policy, getPolicyPaths(paths)) };
    notifySaved(`Saved ${values.name}.`, await createVersionedAdmin(workspace).SaveEntry(request));
  }
  async function previewDraft(values) {
    setChildren(result);
    setChildren(
      result,
      renderPolicyDecision(await policyService.Preview({ text: values.sample, drafts: [buildPolicy(values)] })),
    );
    result.scrollIntoView({ block: "center" });
  }

  const element = openFormDialog(
    {
      title: policy ? `Edit ${policy.name}` : "New policy",
      action,
      extraActions: renderButton("Test the draft", () => runFormAction(element, previewDraft)),
    },
    renderTextField("name", "Name", then.name, { readonly: Boolean(policy) }),
    renderFieldset(
      "When all of these hold",
      renderCheckboxField("when.task_type", "Task type", when.task_type, TASK_TYPES),
      renderCheckboxField("when.step_class", "Step class", when.step_class, STEP_CLASSES),
      renderCheckboxField("when.capability", "Needs", when.capability, CAPABILITIES),
      renderColumns(
        renderSelectField(
          "when.complexity_min",
          "Min complexity",
          String(when.complexity_min ?? ""),
          COMPLEXITY_CHOICES,
        ),
        renderSelectField(
          "when.complexity_max",
          "Max complexity",
          String(when.complexity_max ?? ""),
          COMPLEXITY_CHOICES,
        ),
      ),
      renderColumns(
        ...[
          ["agent", "Agents"],
          ["team", "Teams"],
          ["key", "Keys"],
        ].map(([name, label]) => renderListField(`when.${name}`, label, when[name], { hint: "One a line." })),
      ),
    ),
    renderFieldset(
      "Then",
      renderColumns(
        renderSelectField("prefer", "Prefer", then.prefer, [["", "No preference"], ...STRATEGIES]),
        renderSelectField("force_model", "Force a model", then.force_model, [["", "No"], ...models]),
        renderTextField("max_cost_usd", "Max dollars per call", then.max_cost_usd, {
          inputmode: "decimal",
          placeholder: "No cap",
        }),
      ),
      renderCheckboxField("allow_providers", "Allow only these providers", then.allow_providers, providers),
      renderCheckboxField("deny_providers", "Deny these providers", then.deny_providers, providers),
      renderSwitchField("block", "Block the call", then.block),
      cacheSwitch,
      ttlField,
    ),
    renderFieldset(
      "Before you save",
      renderTextAreaField("sample", "Sample for the draft", sample.text, { rows: 2 }),
      result,
    ),
  );
}
