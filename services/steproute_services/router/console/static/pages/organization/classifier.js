// The choice of classifier: any model of a connected provider, listed in the workspace or not.

import { h } from "../../lib/dom.js";
import { admin } from "../../lib/rpc.js";
import { buildPageUrl } from "../../lib/url.js";
import { renderBadge, renderCard, renderLink, renderNotice } from "../../ui/blocks.js";
import { renderIntegerField, renderSelectField } from "../../ui/fields.js";
import { renderColumns } from "../../ui/form.js";

const encodeOptionValue = (model, provider) => JSON.stringify({ model, provider });
const formatOptionLabel = (model, provider) => `${model} (${provider})`;
const RULES_OPTION_VALUE = encodeOptionValue("rules");

export function renderClassifierCard({ saved, effective }) {
  const models = effective.models.filter((model) => !model.embedding);
  const listedNames = new Set(saved.models.map((entry) => entry.name));
  const buildChoice = (model) => [
    encodeOptionValue(
      listedNames.has(model.name) ? model.name : model.upstream_id,
      model.deployments?.length ? undefined : model.provider,
    ),
    formatOptionLabel(model.name, model.deployments?.length ? "any deployment" : model.provider),
  ];
  const current = models.find((model) => model.name === effective.classifier.model);
  const isDefault = !saved.classifier?.model;
  const currentLabel = current ? buildChoice(current)[1] : "rules only";
  const choices = [
    ["", `Default: ${isDefault ? currentLabel : "chosen for you"}`],
    [RULES_OPTION_VALUE, "Rules only"],
    ...models.map(buildChoice),
  ];
  const selected = isDefault ? "" : current ? buildChoice(current)[0] : RULES_OPTION_VALUE;
  const field = renderSelectField("classifier.model", "Classifier model", selected, choices);
  for (const { name } of effective.providers) appendCatalogueOptions(field.control, name, models);

  const description =
    "It labels each request with a task type and a complexity. If it times out or fails, the rules classify the request.";
  return renderCard(
    { title: "Classifier", description, actions: !current && renderBadge("Rules only", "warning") },
    !effective.providers.length &&
      renderNotice(
        "warning",
        "No provider is connected, so only the rules can classify. ",
        renderLink(buildPageUrl("models", { view: "providers" }), "Connect a provider"),
      ),
    isDefault &&
      renderNotice(
        "accent",
        `No classifier is saved, so the default is shown: ${current ? "a cheap model of the first OpenAI provider" : "the rules, as no OpenAI provider has a cheap model enabled"}.`,
      ),
    renderColumns(
      field,
      renderIntegerField("classifier.timeout_ms", "Timeout in milliseconds", effective.classifier.timeout_ms, {
        required: true,
        hint: "From 100 to 60000, in steps of 100.",
      }),
    ),
  );
}

/** Appends the models of `provider` that are not in `knownModels`. Not awaited, so it cannot delay the page. */
async function appendCatalogueOptions(dropdown, provider, knownModels) {
  const group = h("optgroup", { label: `More from ${provider}` });
  try {
    const { offers } = await admin.ListCatalogue({ provider });
    const unlistedModels = offers
      .map((offer) => offer.model)
      .filter((model) => !model.embedding && !knownModels.some((knownModel) => knownModel.name === model.name));
    group.append(
      ...unlistedModels.map((model) =>
        h(
          "option",
          { value: encodeOptionValue(model.upstream_id, provider) },
          formatOptionLabel(model.upstream_id, provider),
        ),
      ),
    );
  } catch {
    group.append(h("option", { disabled: true }, "Its catalogue could not be listed"));
  }
  if (group.children.length) dropdown.append(group);
}
