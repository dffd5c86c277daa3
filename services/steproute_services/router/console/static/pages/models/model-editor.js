// The form that adds or edits a model. An edit saves only the fields that were changed.

import { h } from "../../lib/dom.js";
import { CAPABILITIES, TIERS } from "../../lib/enums.js";
import { formatEnumValue } from "../../lib/format.js";
import { formatDecimalUsd } from "../../lib/money.js";
import { createVersionedAdmin } from "../../lib/rpc.js";
import { notifySaved } from "../../ui/blocks.js";
import {
  createFieldError,
  renderCheckboxField,
  renderDecimalField,
  renderIntegerField,
  renderOrderedListField,
  renderSelectField,
  renderTextField,
} from "../../ui/fields.js";
import { getSaveOptions, openFormDialog, renderColumns, renderFieldset } from "../../ui/form.js";
import { renderRowListField } from "../../ui/row-list.js";

export const RATE_LABELS = {
  input: "Input",
  output: "Output",
  cache_read: "Cache read",
  cache_write: "Cache write",
  long_cache_write: "Long cache write",
};
const LIMIT_LABELS = { requests_per_minute: "Requests per minute", tokens_per_minute: "Tokens per minute" };

function renderDeploymentsField({ effective }, model, entry) {
  const providerNames = effective.providers.map(({ name }) => name);
  const renderRowFields = (row) => [
    renderSelectField("provider", "Provider", row.provider, providerNames, {
      hint: row.usd_per_mtok && "With its own price.",
    }),
    renderTextField("upstream_id", "Upstream id", row.upstream_id, { placeholder: "The model's" }),
    renderIntegerField("weight", "Weight", row.weight, { placeholder: 1 }),
    ...Object.entries(LIMIT_LABELS).map(([name, label]) =>
      renderIntegerField(name, label, row[name], { placeholder: "No limit" }),
    ),
  ];
  const rows = entry.deployments?.length
    ? entry.deployments
    : [{ provider: entry.provider, upstream_id: model.upstream_id }];
  return renderRowListField("deployments", "Deployments", rows, {
    rowLabel: "deployment",
    renderRowFields,
    hint: "New conversations are divided by weight. With weight 0, a deployment is used only for failover.",
  });
}

/** Returns the model's `provider`, `upstream_id` and `deployments`. One row with default settings needs no list. */
function convertDeploymentRows(rows, baseModel) {
  if (!rows.length) throw createFieldError("deployments", "add at least one");
  const [{ provider, upstream_id = baseModel, ...settings }] = rows;
  const isSingle = rows.length === 1 && Object.values(settings).every((value) => value === undefined);
  return isSingle ? { provider, upstream_id, deployments: [] } : { deployments: rows };
}

/** Opens the form for the effective `model` and its saved `entry`, or for a new model if both are omitted. */
export function openModelEditor(workspace, model = {}, entry = {}) {
  async function action(values, { paths }) {
    if (values.capabilities.includes("none") && values.capabilities.length > 1)
      throw createFieldError("capabilities", "none cannot be ticked with the others");
    // The rates are saved together, as one price.
    const topLevelPaths = paths.map((path) => path.split(".")[0]);
    if (paths.includes("deployments")) topLevelPaths.push("provider", "upstream_id");
    const request = {
      model: { ...values, ...convertDeploymentRows(values.deployments, values.base_model) },
      ...getSaveOptions(entry.name, topLevelPaths),
    };
    notifySaved(`Saved ${values.name}.`, await createVersionedAdmin(workspace).SaveEntry(request));
  }
  const renderPriceField = ([name, label]) =>
    renderTextField(`usd_per_mtok.${name}`, label, entry.usd_per_mtok?.[name], {
      inputmode: "decimal",
      placeholder: model.prices && formatDecimalUsd(model.prices.rates[name]),
    });
  const capabilities = entry.capabilities?.length
    ? entry.capabilities
    : model.capabilities?.map((capability) => formatEnumValue(capability, "CAPABILITY"));
  const savedNames = new Set(workspace.saved.models.map(({ name }) => name));
  const fallbackChoices = workspace.effective.models
    .filter(({ name, embedding }) => savedNames.has(name) && name !== entry.name && !embedding)
    .map(({ name }) => name);
  openFormDialog(
    { title: entry.name ? `Edit ${entry.name}` : "New model", action },
    h("p.muted", "What you leave empty comes from the catalogue. Grey values are those in effect now."),
    renderColumns(
      renderTextField("name", "Name", entry.name, { readonly: Boolean(entry.name) }),
      renderTextField("base_model", "Base model", entry.base_model, {
        hint: "Its name in the catalogue, if the upstream id is your own.",
      }),
    ),
    renderDeploymentsField(workspace, model, entry),
    !model.embedding &&
      renderOrderedListField("fallbacks", "Fallbacks", entry.fallbacks, fallbackChoices, {
        hint: "Tried in this order, after every deployment has failed.",
      }),
    renderColumns(
      renderSelectField("tier", "Tier", entry.tier, [["", "From the catalogue"], ...TIERS]),
      renderDecimalField("quality", "Quality, from 0 to 1", entry.quality, { placeholder: "From its tier" }),
    ),
    renderColumns(
      renderIntegerField("context_window", "Context window", entry.context_window, {
        placeholder: model.context_window || "Unknown",
      }),
      renderIntegerField("max_output_tokens", "Max output tokens", entry.max_output_tokens, {
        placeholder: model.max_output_tokens || "Unknown",
      }),
    ),
    renderCheckboxField("capabilities", "Capabilities", capabilities, [...CAPABILITIES, "none"], {
      hint: "With nothing ticked, they come from the catalogue.",
    }),
    renderFieldset("Dollars per million tokens", renderColumns(...Object.entries(RATE_LABELS).map(renderPriceField))),
  );
}
