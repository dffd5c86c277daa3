import { h, setChildren } from "../../lib/dom.js";
import { formatCount } from "../../lib/format.js";
import { admin, createVersionedAdmin } from "../../lib/rpc.js";
import { buildUrlWithParams } from "../../lib/url.js";
import {
  notifySaved,
  renderAsync,
  renderBadge,
  renderButton,
  renderCard,
  renderCode,
  renderEmptyState,
  renderMutedText,
  renderTwoLines,
} from "../../ui/blocks.js";
import { createFieldError } from "../../ui/fields.js";
import { openFormDialog, renderConfirmButton } from "../../ui/form.js";
import { renderAutosaveSwitch } from "../../ui/switch.js";
import { renderTable } from "../../ui/table.js";
import { listModelProviders, MODEL_COLUMNS, setModelEnabled } from "./models.js";
import { openProviderEditor, renderApiKeyField } from "./provider-editor.js";
import { renderRemovalConsequence } from "./removal.js";

const MAX_CATALOGUE_ROWS = 100;
const REMOVAL_CONSEQUENCE = "Its stored credential, its deployments and the models that only it serves are removed.";
let searchText = "";

export function renderProvidersView(workspace, params) {
  const { effective, stored_credentials: storedCredentials } = workspace;
  const names = effective.providers.map((provider) => provider.name);
  const findEntry = (name) => workspace.saved.providers.find((entry) => entry.name === name);
  function renderCredential({ name, api_key_env, cloud_identity }) {
    if (storedCredentials.includes(name)) return renderBadge("stored encrypted", "success");
    if (cloud_identity) return renderBadge("cloud identity", "accent");
    return api_key_env ? renderCode(`$${api_key_env}`) : renderMutedText("None");
  }
  const disconnectProvider = async (name) =>
    notifySaved(`Disconnected ${name}.`, await createVersionedAdmin(workspace).DisconnectProvider({ name }));
  const renderRowActions = ({ name }) =>
    h(
      ".row-actions",
      h(
        "a.button.ghost",
        { href: buildUrlWithParams({ catalogue: name }), "aria-label": `Catalogue of ${name}` },
        "Catalogue",
      ),
      renderButton("Edit", () => openProviderEditor(workspace, findEntry(name)), {
        kind: "ghost",
        name: `Edit ${name}`,
      }),
      renderButton("Set key", () => openCredentialDialog(workspace, name), {
        kind: "ghost",
        name: `Set key of ${name}`,
      }),
      renderConfirmButton(
        "Disconnect",
        name,
        renderRemovalConsequence(workspace, "provider", name, REMOVAL_CONSEQUENCE),
        () => disconnectProvider(name),
      ),
    );
  const columns = [
    {
      title: "Provider",
      cell: ({ name, project, region }) =>
        renderTwoLines(h("strong", name), [findEntry(name).kind, project, region].filter(Boolean).join(" · ")),
    },
    { title: "Base URL", cell: (provider) => h(".truncate", provider.base_url) },
    { title: "Credential", cell: renderCredential },
    {
      title: "Enabled models",
      numeric: true,
      cell: ({ name }) =>
        formatCount(effective.models.filter((model) => model.enabled && listModelProviders(model).includes(name)).length),
    },
    { title: "Change", numeric: true, cell: renderRowActions },
  ];
  const actions = renderButton("Connect a provider", () => openProviderEditor(workspace), {
    kind: "primary",
    iconName: "plus",
  });
  const emptyState = renderEmptyState(
    "No provider is connected",
    "Connect one with its API key, and calls can be answered.",
  );
  const catalogueProvider = params.get("catalogue");
  return [
    renderCard(
      { title: "Providers", description: "A credential is never shown again, here or anywhere else.", actions },
      renderTable("Providers", columns, effective.providers, { emptyState }),
    ),
    names.includes(catalogueProvider) &&
      renderCard(
        { title: `Catalogue of ${catalogueProvider}`, description: "The models that the provider lists." },
        renderAsync(() => loadCatalogue(workspace, catalogueProvider)),
      ),
  ];
}

async function loadCatalogue(workspace, provider) {
  const { offers } = await admin.ListCatalogue({ provider });
  async function setOfferEnabled({ model, entry }, enabled) {
    const isListed = workspace.saved.models.some(({ name }) => name === entry.name);
    if (isListed || !enabled) await setModelEnabled(workspace, entry.name, enabled);
    else notifySaved(`${model.name} is enabled.`, await createVersionedAdmin(workspace).SaveEntry({ model: entry }));
  }
  const columns = [
    {
      title: "Enabled",
      cell: (offer) =>
        renderAutosaveSwitch(`Enable ${offer.model.name}`, offer.model.enabled, (enabled) =>
          setOfferEnabled(offer, enabled),
        ),
    },
    {
      title: "Model",
      cell: ({ model }) => renderTwoLines(model.upstream_id, model.name !== model.upstream_id && `as ${model.name}`),
    },
    ...MODEL_COLUMNS,
  ];
  const listing = h("div");
  function drawMatches() {
    const matches = offers.filter(({ model }) => model.name.toLowerCase().includes(searchText.trim().toLowerCase()));
    const emptyState = renderEmptyState(
      "No model is listed",
      searchText ? "Try a shorter search." : "Check what this credential has access to.",
    );
    const truncationNote =
      matches.length > MAX_CATALOGUE_ROWS &&
      h("p.muted", `${formatCount(matches.length - MAX_CATALOGUE_ROWS)} more match. Search to narrow the list.`);
    setChildren(
      listing,
      renderTable("Catalogue", columns, matches.slice(0, MAX_CATALOGUE_ROWS), { emptyState }),
      truncationNote,
    );
  }
  function oninput(event) {
    searchText = event.target.value;
    drawMatches();
  }
  drawMatches();
  return [
    h("input", {
      type: "search",
      value: searchText,
      placeholder: "Search by name",
      "aria-label": "Search the catalogue",
      oninput,
    }),
    listing,
  ];
}

function openCredentialDialog(workspace, name) {
  async function action({ api_key }) {
    if (!api_key) throw createFieldError("api_key", "is required");
    notifySaved(
      `${name} has a new credential.`,
      await createVersionedAdmin(workspace).ConnectProvider({ provider: { name }, api_key }),
    );
  }
  openFormDialog({ title: `Set the key of ${name}`, kind: "modal", action }, renderApiKeyField());
}
