// Forms and dialogs. A rejected form keeps its input, and shows the error beside the field that it names.

import { generateElementId, h, setChildren } from "../lib/dom.js";
import { refreshPage } from "../lib/url.js";
import { renderButton } from "./blocks.js";

const getVisibleFields = (element) => [...element.querySelectorAll("[data-field]:not([hidden])")];

function readFields(fields) {
  const values = {};
  for (const field of fields) {
    const value = field.read();
    if (value === undefined) continue;
    const path = field.dataset.field.split(".");
    const last = path.pop();
    path.reduce((parent, name) => (parent[name] ??= {}), values)[last] = value;
  }
  return values;
}

function serializeField(field) {
  try {
    return JSON.stringify(field.read());
  } catch {
    return null; // An invalid value, which is reported on submit.
  }
}

/** Returns a function that gives the fields edited since this call: their `paths`, `values` and `clearedPaths`. */
function trackEdits(element) {
  const initial = new Map([...element.querySelectorAll("[data-field]")].map((field) => [field, serializeField(field)]));
  const getPaths = (fields) => fields.map((field) => field.dataset.field);
  return () => {
    const edited = getVisibleFields(element).filter((field) => serializeField(field) !== initial.get(field));
    const cleared = edited.filter((field) => field.read() === undefined);
    return { paths: getPaths(edited), values: readFields(edited), clearedPaths: getPaths(cleared) };
  };
}

/** The `SaveEntry` options that create an entry, or that change only `paths` of an existing one. */
export const getSaveOptions = (exists, paths) => (exists ? { fields: ["name", ...paths] } : { create_only: true });

/** Returns the `field` and `cause` of `error`, whose message starts with a path such as `policies[a].when.agent: `. */
function findInvalidField(fields, error) {
  const getMessageAtPath = (path) => error.message.match(new RegExp(`(?:^|\\.)${path}(?:\\[.*?\\])?: (.*)`, "s"))?.[1];
  // An error inside a row list, such as `deployments[0].weight: ` or `headers.host: `, is shown at the list.
  for (const field of fields.filter(({ control }) => control.matches(".row-list"))) {
    const pattern = new RegExp(`(?:^|\\]\\.)${field.dataset.field}(?:\\[(\\d+)\\]|(?=\\.))(?:\\.|: )(.*)`, "s");
    const [, index, cause] = error.message.match(pattern) ?? [];
    if (cause) return { field, cause: `${field.label}${index ? `, row ${Number(index) + 1}` : ""}: ${cause}` };
  }
  for (const field of fields) {
    const cause = getMessageAtPath(field.dataset.field);
    if (cause) return { field, cause: `${field.label}: ${cause}` };
  }
  // An error about a parent message, such as `weights`, is shown at its first field.
  for (const field of fields) {
    const [parent] = field.dataset.field.split(".");
    if (getMessageAtPath(parent)) return { field, cause: `${parent}: ${getMessageAtPath(parent)}` };
  }
  if (error.reason === "conflict")
    return { field: fields.find((field) => field.dataset.field === "name"), cause: error.message };
  return {};
}

/** Calls `action` with the values of the form `element`, and displays any error that it throws. */
export async function runFormAction(element, action) {
  if (element.ariaBusy) return;
  const fields = getVisibleFields(element);
  element.querySelectorAll(".error").forEach((errorElement) => setChildren(errorElement));
  fields.forEach((field) => (field.control.ariaInvalid = null));
  element.ariaBusy = "true";
  try {
    await action(readFields(fields));
  } catch (error) {
    const { field, cause } = findInvalidField(fields, error);
    setChildren(field?.querySelector(".error") ?? element.querySelector(".form-error"), field ? cause : error.message);
    if (field) {
      field.control.ariaInvalid = "true";
      (field.control.querySelector("input, select") ?? field.control).focus();
    }
    // The dialog keeps what was typed, while the page behind it loads the current version.
    if (error.reason === "conflict" && element.closest("dialog")) refreshPage();
  }
  element.ariaBusy = null;
}

/** `action` receives all the values, then the edits (see `trackEdits`). */
export function renderForm({ submit, action, extraActions }, ...contents) {
  function onsubmit(event) {
    event.preventDefault();
    runFormAction(element, (values) => action(values, getEdits()));
  }
  const buttons = h(".row", h("button.button.primary", submit), extraActions);
  const footer = h("footer", h(".error.form-error", { role: "alert" }), buttons);
  const element = h("form.form", { onsubmit, novalidate: true }, contents, footer);
  const getEdits = trackEdits(element);
  return element;
}

export const renderColumns = (...fields) => h(".columns", fields);

export const renderFieldset = (title, ...fields) => h("fieldset", h("legend", title), fields);

/** Opens a side drawer, or a centred dialog if `kind` is `modal`. Escape closes it and restores focus. */
export function openDialog(title, contents, { kind = "drawer", onclose } = {}) {
  const id = generateElementId();
  const closeButton = renderButton("", () => element.close(), { kind: "ghost", iconName: "close", name: "Close" });
  const element = h(
    `dialog.${kind}`,
    { "aria-labelledby": id },
    h("header", h("h2", { id }, title), closeButton),
    h(".stack", contents),
  );
  element.addEventListener("close", () => {
    element.remove();
    onclose?.();
  });
  // A click outside the dialog must not discard form input.
  if (!element.querySelector("form")) element.setAttribute("closedby", "any");
  document.body.append(element);
  element.showModal();
  element.querySelector("input:not([readonly]), select:enabled")?.focus();
  return element;
}

/** Opens a dialog with a form, which closes once `action` has succeeded. Returns the form element. */
export function openFormDialog({ title, submit = "Save", action, kind, extraActions }, ...contents) {
  async function submitAndClose(values, edits) {
    await action(values, edits);
    dialog.close();
  }
  const buttons = [extraActions, renderButton("Cancel", () => dialog.close(), { kind: "ghost" })];
  const element = renderForm({ submit, action: submitAndClose, extraActions: buttons }, contents);
  const dialog = openDialog(title, element, { kind });
  return element;
}

/** Renders a button for an irreversible `action`, which runs after a confirmation that states `consequence`. */
export function renderConfirmButton(verb, subject, consequence, action) {
  const openConfirmation = () =>
    openFormDialog({ title: `${verb} ${subject}?`, submit: verb, action, kind: "modal.danger" }, h("p", consequence));
  return renderButton(verb, openConfirmation, { kind: "ghost.danger", name: `${verb} ${subject}` });
}
