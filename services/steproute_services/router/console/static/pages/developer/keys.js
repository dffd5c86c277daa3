import { h } from "../../lib/dom.js";
import { ROLES } from "../../lib/enums.js";
import { EMPTY_VALUE, formatCount } from "../../lib/format.js";
import { admin, createVersionedAdmin } from "../../lib/rpc.js";
import { session } from "../../lib/session.js";
import { refreshPage } from "../../lib/url.js";
import {
  notifySaved,
  renderBadge,
  renderButton,
  renderCard,
  renderCopyableText,
  renderEmptyState,
  renderNotice,
  renderTwoLines,
} from "../../ui/blocks.js";
import {
  createFieldError,
  renderIntegerField,
  renderListField,
  renderSelectField,
  renderTextField,
} from "../../ui/fields.js";
import {
  getSaveOptions,
  openDialog,
  openFormDialog,
  renderColumns,
  renderConfirmButton,
  renderFieldset,
} from "../../ui/form.js";
import { renderTable } from "../../ui/table.js";

const OVERLAP_CHOICES = [
  ["3600", "An hour"],
  ["86400", "A day"],
  ["604800", "A week"],
  ["0", "No longer"],
];

const formatModelMapping = ({ pattern, model }) => `${pattern} = ${model}`;
const isCurrentKey = (name) => name === session.identity.key && session.workspace === session.identity.workspace;

function renderRowActions(workspace, key) {
  const revokeKey = async () =>
    notifySaved(`Revoked ${key.name}.`, await createVersionedAdmin(workspace).RevokeKey({ name: key.name }));
  const consequence = `Calls with it are rejected within five seconds, permanently.${isCurrentKey(key.name) ? " You are signed in with it." : ""}`;
  return h(
    ".row-actions",
    renderButton("Edit", () => editKey(workspace, key), { kind: "ghost", name: `Edit ${key.name}` }),
    renderButton("Rotate", () => openRotateDialog(workspace, key.name), { kind: "ghost", name: `Rotate ${key.name}` }),
    renderConfirmButton("Revoke", key.name, consequence, revokeKey),
  );
}

const COLUMNS = [
  {
    title: "Key",
    cell: (key) =>
      renderTwoLines(
        [h("strong", key.name), isCurrentKey(key.name) && " (yours)"],
        key.secret_env && `from $${key.secret_env}`,
      ),
  },
  {
    title: "Role",
    cell: (key) => renderBadge(key.role || "caller", key.role && key.role !== "caller" ? "accent" : undefined),
  },
  { title: "Team", cell: (key) => h(".truncate", key.team || EMPTY_VALUE) },
  { title: "Default agent", cell: (key) => h(".truncate", key.agent || EMPTY_VALUE) },
  {
    title: "Model map",
    cell: (key) =>
      key.model_map.length
        ? renderTwoLines(key.model_map.map(formatModelMapping).join(", "), `for ${key.rollout_percent ?? 100}% of runs`)
        : EMPTY_VALUE,
  },
  {
    title: "Calls a minute",
    numeric: true,
    cell: (key) => (key.requests_per_minute ? formatCount(key.requests_per_minute) : "No limit"),
  },
];

export async function loadKeysCard() {
  const workspace = await admin.GetWorkspace();
  const tableColumns = [
    ...COLUMNS,
    { title: "Change", numeric: true, cell: (key) => renderRowActions(workspace, key) },
  ];
  const actions = renderButton("New key", () => editKey(workspace), { kind: "primary", iconName: "plus" });
  const description =
    "A caller routes calls. A workspace admin also reads and changes this workspace, and an operator all of them.";
  return renderCard(
    { title: "Keys", description, actions },
    renderTable("Keys", tableColumns, workspace.saved.keys, {
      emptyState: renderEmptyState("No keys yet", "Make one for each program."),
    }),
  );
}

function parseModelMapping(line) {
  const [, pattern, model] = line.match(/^(.+?)\s*=\s*([^=]+)$/) ?? [];
  if (!model)
    throw createFieldError(
      "model_map",
      `“${line}” must be a pattern, an equals sign and a model, such as gpt-* = auto`,
    );
  return { pattern, model };
}

function editKey(workspace, entry) {
  async function action(values, { paths }) {
    const key = { ...values, model_map: values.model_map.map(parseModelMapping) };
    const request = { key, ...getSaveOptions(entry, paths) };
    if (entry) notifySaved(`Saved ${key.name}.`, await createVersionedAdmin(workspace).SaveEntry(request));
    else showSecret(key.name, await admin.CreateKey({ key }));
  }
  openFormDialog(
    { title: entry ? `Edit ${entry.name}` : "New key", submit: entry ? "Save" : "Create", action },
    renderColumns(
      renderTextField("name", "Name", entry?.name, { readonly: Boolean(entry) }),
      renderSelectField(
        "role",
        "Role",
        entry?.role,
        ROLES.filter((role) => session.hasRole(role)),
      ),
    ),
    renderColumns(
      renderTextField("team", "Team", entry?.team),
      renderTextField("agent", "Default agent", entry?.agent),
      renderIntegerField("requests_per_minute", "Calls a minute", entry?.requests_per_minute, {
        placeholder: "No limit",
      }),
    ),
    renderFieldset(
      "For a program that names its model",
      renderListField("model_map", "Model map", entry?.model_map.map(formatModelMapping), {
        placeholder: "gpt-* = auto",
        hint: "One a line, to auto, discover or cap:<alias>. No model more expensive than the requested one is selected.",
      }),
      renderIntegerField("rollout_percent", "Rollout percent", entry?.rollout_percent, {
        placeholder: "100",
        hint: "The share of runs that are routed; the rest are the holdout. 0 only observes.",
      }),
    ),
  );
}

function openRotateDialog(workspace, name) {
  async function action({ overlap_seconds }) {
    const response = await createVersionedAdmin(workspace).RotateKey({ name, overlap_seconds });
    if (isCurrentKey(name)) session.replaceKey(response.secret);
    showSecret(name, response);
  }
  openFormDialog(
    { title: `Rotate ${name}`, submit: "Rotate", kind: "modal", action },
    renderSelectField("overlap_seconds", "The old secret works for", "3600", OVERLAP_CHOICES),
  );
}

function showSecret(name, { secret }) {
  const warning = renderNotice("warning", "Copy it now. Steproute keeps only its hash, and cannot show it again.");
  openDialog(`The secret of ${name}`, [warning, renderCopyableText(secret, "the secret")], {
    kind: "modal",
    onclose: refreshPage,
  }).removeAttribute("closedby");
}
