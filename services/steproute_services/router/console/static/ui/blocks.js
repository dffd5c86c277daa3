// Basic components shared by all pages.

import { generateElementId, h, setChildren } from "../lib/dom.js";
import { EMPTY_VALUE } from "../lib/format.js";
import { formatDecimalUsd, formatExactUsd, formatRoundedUsd } from "../lib/money.js";
import { buildUrlWithParams, refreshPage } from "../lib/url.js";
import { renderIcon } from "./icons.js";

export function renderCard({ title, description, actions }, ...contents) {
  const id = generateElementId();
  const heading = h("div", h("h2", { id }, title), description && h("p.muted", description));
  return h("section.card", { "aria-labelledby": id }, h("header", heading, actions && h(".row", actions)), contents);
}

export const renderTile = (label, value, note) =>
  h(
    ".tile",
    { role: "group", "aria-label": label },
    h(".muted", label),
    h(".tile-value", value),
    h(".small.muted", note),
  );

/** `tone` is `success`, `warning`, `error`, `accent` or undefined. */
export const renderBadge = (text, tone) => h("span.badge", { "data-tone": tone }, text);

export const renderNotice = (tone, ...contents) => h("p.notice", { "data-tone": tone }, contents);

export const renderEmptyState = (title, hint, action) =>
  h(".empty-state", h("strong", title), h("p.muted", hint), action);

export const renderLink = (href, ...contents) => h("a", { href }, contents);

export const renderButtonLink = (href, label) => h("a.button", { href }, label);

export const renderMutedText = (text) => h("span.muted", text);

export const renderCode = (text) => h("code", text);

/** Renders `first` above `second`, which is smaller and muted. */
export const renderTwoLines = (first, second) => [h(".truncate", first), second && h(".truncate.small.muted", second)];

/** Renders `nanoUsd` with `formatValue`. The tooltip and the `value` attribute hold the exact amount. */
export function renderMoney(nanoUsd, formatValue = formatRoundedUsd) {
  if (nanoUsd === undefined) return renderMutedText("unpriced");
  return h("data", { value: formatDecimalUsd(nanoUsd), title: formatExactUsd(nanoUsd) }, formatValue(nanoUsd));
}

export const renderExactMoney = (nanoUsd) => renderMoney(nanoUsd, formatExactUsd);

/** Renders `[name, value]` entries, skipping falsy ones. */
export function renderDescriptionList(entries) {
  const rows = entries
    .filter(Boolean)
    .map(([name, value]) => [h("dt", name), h("dd", value === "" ? EMPTY_VALUE : value)]);
  return h("dl.description-list", rows);
}

/** Renders a button that runs `action`, ignores clicks meanwhile and toasts its error. `name` is the accessible name. */
export function renderButton(label, action, { kind = "plain", iconName, name, disabled } = {}) {
  async function onclick() {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      showErrorToast(error);
    }
    element.ariaBusy = null;
  }
  const attributes = { type: "button", onclick, disabled, "aria-label": name, title: label ? undefined : name };
  const element = h(`button.button.${kind}`, attributes, iconName && renderIcon(iconName), label);
  return element;
}

/** Renders one link per entry of `choices`, each setting the URL parameter `param`. */
export function renderTabs(label, param, choices, current) {
  const renderTab = ([value, text]) =>
    h("a", { href: buildUrlWithParams({ [param]: value }), "aria-current": value === current && "true" }, text);
  return h("nav.tabs", { "aria-label": label }, Object.entries(choices).map(renderTab));
}

const ERROR_HINTS = {
  forbidden: "Sign in with a key that has that role or workspace.",
  invalid_request: "Correct the filter or the link.",
  not_found: "Check the link and the workspace. Records are also removed when their retention ends.",
  unavailable: "This is usually transient. If it persists, look at the server's log.",
};

export function renderError(error, retry = refreshPage) {
  if (!error.reason) console.error(error);
  const hint = ERROR_HINTS[error.reason] ?? "If it happens again, look at the server's log.";
  return h(
    ".empty-state",
    { role: "alert" },
    h("strong", error.message),
    h("p.muted", hint),
    renderButton("Try again", retry),
  );
}

/** Renders a placeholder, then the result or error of `load`, so that a slow service does not block the page. */
export function renderAsync(load) {
  const container = h(".stack", { "aria-busy": "true" }, h(".skeleton"));
  const loadContents = async () => {
    setChildren(container, await load().catch((error) => renderError(error, loadContents)));
    container.ariaBusy = null;
  };
  loadContents();
  return container;
}

export const toastContainer = h(".toasts", { role: "status", popover: "manual" });

export function showToast(text, tone = "success") {
  const item = h(".toast", { "data-tone": tone }, text);
  toastContainer.append(item);
  // Reopening the popover puts it above any open dialog.
  toastContainer.hidePopover();
  toastContainer.showPopover();
  setTimeout(() => item.remove(), tone === "error" ? 10_000 : 4000);
}

/** Shows `text` and the notes of `response` in a toast, then refreshes the page. */
export function notifySaved(text, response) {
  showToast([text, ...(response?.change?.notes ?? [])].join(" "));
  refreshPage();
}

/** After a conflict the page is reloaded, so that a retry starts from the current version. */
export function showErrorToast(error) {
  showToast(error.message, "error");
  if (error.reason === "conflict") refreshPage();
}

export function renderCopyableText(text, name) {
  const block = h("pre", { tabindex: 0, "aria-label": name }, text);
  async function copyText() {
    // Browsers offer the clipboard only on secure and loopback addresses.
    if (!navigator.clipboard) return getSelection().selectAllChildren(block);
    await navigator.clipboard.writeText(text);
    showToast("Copied.");
  }
  return h(".copyable", block, renderButton("", copyText, { iconName: "copy", name: `Copy ${name}` }));
}
