import { h, setChildren } from "../../lib/dom.js";
import { FOCUSES, THINKING } from "../../lib/enums.js";
import { toSentenceCase } from "../../lib/format.js";
import { admin, createVersionedAdmin } from "../../lib/rpc.js";
import { notifySaved, renderBadge, renderCard } from "../../ui/blocks.js";
import { renderDecimalField, renderSelectField, renderSwitchField } from "../../ui/fields.js";
import { renderColumns, renderForm } from "../../ui/form.js";
import { renderClassifierCard } from "./classifier.js";

export async function loadOrganizationPage() {
  const workspace = await admin.GetWorkspace();
  return renderForm(
    { submit: "Save settings", action: (values, edits) => saveSettings(workspace, values, edits) },
    renderClassifierCard(workspace),
    renderWeightsCard(workspace),
    renderRoutingCard(workspace),
  );
}

async function saveSettings(workspace, { weights }, { values: settings, clearedPaths: reset }) {
  if (settings.weights) settings.weights = weights;
  // The classifier's list sets both the model and the provider.
  if (settings.classifier?.model) Object.assign(settings.classifier, JSON.parse(settings.classifier.model));
  if (reset.includes("classifier.model")) reset.push("classifier.provider");
  notifySaved("The settings were saved.", await createVersionedAdmin(workspace).UpdateSettings({ settings, reset }));
}

function renderWeightsCard({ effective }) {
  const sumIndicator = h("span", { "aria-live": "polite" });
  const fields = ["cost", "latency", "quality"].map((name) =>
    renderDecimalField(`weights.${name}`, toSentenceCase(name), effective.weights[name], {
      required: true,
      oninput: showSum,
    }),
  );
  function showSum() {
    const total = fields.reduce((sum, field) => sum + Number(field.control.value), 0);
    const text = total.toLocaleString("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 6 });
    setChildren(
      sumIndicator,
      text === "1.00"
        ? renderBadge("Sum 1.00", "success")
        : renderBadge(Number.isNaN(total) ? "Must sum to 1.00" : `Sum ${text}, must be 1.00`, "error"),
    );
  }
  showSum();
  const description =
    "How the balanced strategy ranks models. A policy's preference or a caller's strategy replaces them.";
  return renderCard({ title: "Weights", description, actions: sumIndicator }, renderColumns(...fields));
}

function renderRoutingCard({ saved: savedConfig, effective }) {
  const chatModels = effective.models.filter((model) => !model.embedding);
  const getNames = (models) => models.map((model) => model.name);
  const thinkingChoices = [["", "Each model's own"], ["auto", "auto: chosen for each request"], ...THINKING];
  return renderCard(
    { title: "Routing" },
    renderColumns(
      renderSelectField("focus", "Focus", savedConfig.focus || "balanced", FOCUSES, {
        hint: "The cheaper, standard or premium choice inside a step's tier or alias.",
      }),
      renderSelectField("thinking", "Thinking", savedConfig.thinking, thinkingChoices, {
        hint: "For calls that name no thinking budget.",
      }),
    ),
    renderColumns(
      renderSelectField(
        "flagship",
        "Flagship",
        savedConfig.flagship,
        [["", "The best enabled model"], ...getNames(chatModels.filter((model) => model.enabled))],
        { hint: `Serves complex calls first, and anchors discovery. Now ${effective.flagship || "none"}.` },
      ),
      renderSelectField("baseline", "Baseline", savedConfig.baseline, [["", "The flagship"], ...getNames(chatModels)], {
        hint: "Savings are counted against it when a caller names no model.",
      }),
    ),
    renderSwitchField("step_downgrade", "Step downgrade", effective.step_downgrade, {
      hint: "Summarisers, extractors and argument formatters go one tier cheaper. Planners, coders and critics never do.",
    }),
    renderSwitchField("store_text", "Store prompts and answers", effective.store_text, {
      hint: "Records then hold their text, which every admin of this workspace can read.",
    }),
  );
}
