import { h } from "../../lib/dom.js";
import { EMPTY_VALUE, formatCompactNumber, formatEnumValue } from "../../lib/format.js";
import { CAPABILITY_DESCRIPTIONS } from "../../lib/labels.js";
import { createVersionedAdmin } from "../../lib/rpc.js";
import { buildUrlWithParams } from "../../lib/url.js";
import {
  notifySaved,
  renderBadge,
  renderButton,
  renderButtonLink,
  renderCard,
  renderCode,
  renderDescriptionList,
  renderEmptyState,
  renderExactMoney,
  renderMutedText,
  renderTwoLines,
} from "../../ui/blocks.js";
import { renderConfirmButton } from "../../ui/form.js";
import { renderAutosaveSwitch } from "../../ui/switch.js";
import { renderTable } from "../../ui/table.js";
import { openModelEditor, RATE_LABELS } from "./model-editor.js";
import { renderRemovalConsequence } from "./removal.js";

const REMOVAL_CONSEQUENCE = "Its overrides are lost. To stop routing to it and keep them, disable it.";

export const listModelProviders = ({ provider, deployments }) =>
  deployments.length ? [...new Set(deployments.map(({ model }) => model.provider))] : [provider];

const createRateColumn = (name) => ({
  title: `${RATE_LABELS[name]} / 1M`,
  numeric: true,
  cell: ({ model }) => renderExactMoney(model.prices?.rates[name]),
});

/** Columns for rows whose `model` is an effective model. */
export const MODEL_COLUMNS = [
  { title: "Tier", cell: ({ model }) => (model.embedding ? "embedding" : formatEnumValue(model.tier, "TIER")) },
  {
    title: "Capabilities",
    cell: ({ model }) =>
      h(
        ".chips",
        model.capabilities.map((capability) => renderBadge(formatEnumValue(capability, "CAPABILITY"))),
      ),
  },
  {
    title: "Context window",
    numeric: true,
    cell: ({ model }) => (model.context_window ? formatCompactNumber(model.context_window) : EMPTY_VALUE),
  },
  createRateColumn("input"),
  createRateColumn("output"),
];

export async function setModelEnabled(workspace, name, enabled) {
  notifySaved(
    `${name} is ${enabled ? "enabled" : "disabled"}.`,
    await createVersionedAdmin(workspace).SaveEntry({ model: { name, enabled }, fields: ["enabled"] }),
  );
}

export function renderModelsView(workspace) {
  const { saved: savedConfig, effective } = workspace;
  const entries = new Map(savedConfig.models.map((entry) => [entry.name, entry]));
  const rows = effective.models.map((model) => ({ model, entry: entries.get(model.name) }));
  const modelsByRole = {
    flagship: effective.flagship,
    baseline: effective.baseline,
    classifier: effective.classifier.model,
  };
  const getModelRoles = ({ name }) => Object.keys(modelsByRole).filter((role) => modelsByRole[role] === name);
  const removeModel = async (name) =>
    notifySaved(`Removed ${name}.`, await createVersionedAdmin(workspace).DeleteEntry({ model: name }));
  const renderRowActions = ({ model, entry }) =>
    entry
      ? h(
          ".row-actions",
          renderButton("Edit", () => openModelEditor(workspace, model, entry), {
            kind: "ghost",
            name: `Edit ${model.name}`,
          }),
          renderConfirmButton(
            "Remove",
            model.name,
            renderRemovalConsequence(workspace, "model", model.name, REMOVAL_CONSEQUENCE),
            () => removeModel(model.name),
          ),
        )
      : renderMutedText("Only classifies");
  const tableColumns = [
    {
      title: "Enabled",
      cell: ({ model, entry }) =>
        entry &&
        renderAutosaveSwitch(`Enable ${model.name}`, model.enabled, (enabled) =>
          setModelEnabled(workspace, model.name, enabled),
        ),
    },
    {
      title: "Model",
      cell: ({ model }) => [
        renderTwoLines(
          h("strong", model.name),
          [listModelProviders(model).join(", "), ...getModelRoles(model)].join(" · "),
        ),
        model.deployments.length > 1 && h(".small.muted", `${model.deployments.length} deployments`),
        model.fallbacks.length > 0 && h(".truncate.small.muted", `Falls back to ${model.fallbacks.join(", ")}`),
      ],
    },
    ...MODEL_COLUMNS,
    { title: "Change", numeric: true, cell: renderRowActions },
  ];
  const renderProvidersLink = (label) => renderButtonLink(buildUrlWithParams({ view: "providers" }), label);
  const emptyState = renderEmptyState(
    "No models yet",
    "Connect a provider, then enable models from its catalogue.",
    renderProvidersLink("Go to providers"),
  );
  return [
    renderCard(
      {
        title: "Models",
        description: "Calls are routed among those that are enabled. Prices are per million tokens.",
        actions: [
          renderProvidersLink("Add from a catalogue"),
          effective.providers.length > 0 &&
            renderButton("New model", () => openModelEditor(workspace), { kind: "primary", iconName: "plus" }),
        ],
      },
      renderTable("Models", tableColumns, rows, { emptyState }),
    ),
    renderCard(
      { title: "Capabilities", description: "A call goes only to a model that has every capability that it needs." },
      renderDescriptionList(
        Object.entries(CAPABILITY_DESCRIPTIONS).map(([name, description]) => [renderCode(name), description]),
      ),
    ),
  ];
}
