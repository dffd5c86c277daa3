// The form that connects or edits a provider. The server lists the kinds, and the settings of each.

import { setChildren } from "../../lib/dom.js";
import { createVersionedAdmin } from "../../lib/rpc.js";
import { session } from "../../lib/session.js";
import { notifySaved, renderNotice } from "../../ui/blocks.js";
import { createFieldError, renderSelectField, renderSwitchField, renderTextField } from "../../ui/fields.js";
import { openFormDialog } from "../../ui/form.js";
import { renderRowListField } from "../../ui/row-list.js";

const TEXT_SETTINGS = {
  base_url: { label: "Base URL", hint: "With the version path." },
  project: { label: "Project" },
  region: { label: "Region" },
  api_key_env: { label: "Credential variable", hint: "The adapter's environment variable that holds the API key." },
  token_scope: { label: "Token scope", hint: "The OAuth scope of the machine's tokens, if not the cloud's default." },
};

export const renderApiKeyField = (hint) =>
  renderTextField("api_key", "API key", "", { type: "password", autocomplete: "new-password", hint });

/** `saved` maps header names to values. A stored value that the server does not return is `undefined`. */
function renderHeadersField(name, label, saved, { rowLabel, valueLabel, hint }) {
  const renderRowFields = (row) => [
    renderTextField("name", "Header name", row.name, { readonly: Boolean(row.name) }),
    renderTextField("value", valueLabel, row.value, { placeholder: row.name && "Unchanged" }),
  ];
  const rows = Object.entries(saved).map(([name, value]) => ({ name, value, isSaved: true }));
  return renderRowListField(name, label, rows, { rowLabel, renderRowFields, hint });
}

/** Returns the map of `setting` to merge, and the `reset` paths of the `savedNames` that `rows` lacks. */
function diffHeaders(setting, rows, savedNames) {
  const names = rows.map((row) => row.name);
  for (const [index, { name, value, isSaved }] of rows.entries()) {
    if (!name || !(value || isSaved)) throw createFieldError(`${setting}[${index}]`, "needs a name and a value");
    if (names.indexOf(name) !== index) throw createFieldError(`${setting}[${index}]`, `${name} is set twice`);
  }
  return {
    headers: Object.fromEntries(rows.filter((row) => row.value).map((row) => [row.name, row.value])),
    reset: savedNames.filter((name) => !names.includes(name)).map((name) => `${setting}.${name}`),
  };
}

/** Opens the form for the saved provider `entry`, or for a new one if `entry` is undefined. */
export function openProviderEditor(workspace, entry) {
  const isOperator = session.hasRole("operator");
  const storedHeaderNames = workspace.stored_headers.find(({ provider }) => provider === entry?.name)?.names ?? [];
  const savedHeaders = {
    headers: Object.fromEntries(storedHeaderNames.map((name) => [name, undefined])),
    headers_env: entry?.headers_env ?? {},
  };

  async function action(values, edits) {
    const name = values.name ?? values.kind;
    if (!entry && workspace.saved.providers.some((provider) => provider.name === name))
      throw createFieldError("name", `${name} is already connected; choose another name`);
    const { api_key, default_models, ...provider } = { ...(entry ? edits.values : values), name };
    const reset = edits.clearedPaths.filter((path) => path in TEXT_SETTINGS);
    for (const setting of Object.keys(savedHeaders).filter((setting) => provider[setting])) {
      const changes = diffHeaders(setting, provider[setting], Object.keys(savedHeaders[setting]));
      provider[setting] = changes.headers;
      reset.push(...changes.reset);
    }
    if (!entry && getKind().requires_credential && !(api_key || provider.api_key_env || provider.cloud_identity))
      throw createFieldError("api_key", "is required, unless an operator selects another credential");
    // An unset `cloud_identity` means true once the credential variable is cleared.
    if (reset.includes("api_key_env")) provider.cloud_identity = values.cloud_identity;
    const response = await createVersionedAdmin(workspace).ConnectProvider({ provider, api_key, default_models, reset });
    notifySaved(`${entry ? "Saved" : "Connected"} ${name}.`, response);
  }

  const kindNames = workspace.provider_kinds.map((kind) => kind.name);
  const kindField = renderSelectField("kind", "Kind", entry?.kind.trim().toLowerCase().replaceAll("_", "-"), kindNames, {
    disabled: Boolean(entry),
    onchange: showKindSettings,
  });
  const getKind = () => workspace.provider_kinds.find(({ name }) => name === kindField.read());
  const textFields = Object.entries(TEXT_SETTINGS).map(([name, { label, hint }]) =>
    renderTextField(name, label, entry?.[name], { hint }),
  );
  const usesIdentity = entry && (entry.cloud_identity ?? !entry.api_key_env);
  const identityField = renderSwitchField("cloud_identity", "Use the machine's own credential", usesIdentity);
  const settingFields = [
    ...textFields,
    identityField,
    renderHeadersField("headers", "Headers", savedHeaders.headers, {
      rowLabel: "header",
      valueLabel: "Value",
      hint: "Sent with every request. Values are stored unencrypted, so put a secret in a variable.",
    }),
    renderHeadersField("headers_env", "Headers from variables", savedHeaders.headers_env, {
      rowLabel: "header variable",
      valueLabel: "Variable",
    }),
  ];
  const defaultModelsField = renderSwitchField("default_models", "Enable its default models", true);
  const operatorNotice = renderNotice("warning", "Only an operator may connect this kind, as it needs an address.");

  function showKindSettings() {
    const kind = getKind();
    const setHint = (field, text) => setChildren(field.querySelector(".hint"), text);
    for (const field of settingFields) {
      const setting = kind.settings.find(({ name }) => name === field.dataset.field);
      field.hidden = !setting || (setting.operator_only && !isOperator);
      if (field.hidden) continue;
      if (field === identityField)
        setHint(field, `Without a key, the adapter uses ${setting.example || "the cloud's default credential chain"}.`);
      if (textFields.includes(field))
        field.control.placeholder = setting.required ? `Required, such as ${setting.example}` : setting.example;
    }
    defaultModelsField.hidden = Boolean(entry) || !kind.default_models.length;
    setHint(defaultModelsField, kind.default_models.join(", "));
    operatorNotice.hidden = isOperator || !kind.operator_only;
  }
  showKindSettings();
  const hasStoredKey = workspace.stored_credentials.includes(entry?.name);
  openFormDialog(
    { title: entry ? `Edit ${entry.name}` : "Connect a provider", submit: entry ? "Save" : "Connect", action },
    kindField,
    operatorNotice,
    renderTextField("name", "Name", entry?.name, { placeholder: "The same as its kind", readonly: Boolean(entry) }),
    renderApiKeyField(hasStoredKey && "Empty keeps the stored key. A new base URL or credential variable deletes it."),
    settingFields,
    defaultModelsField,
  );
}
