// Entry point: signs in, then renders the page and drawer that the URL names.

import { h, setChildren } from "./lib/dom.js";
import { fetchIdentity } from "./lib/rpc.js";
import { session } from "./lib/session.js";
import { buildPageUrl, buildUrlWithParams, getPageName, getUrlParams, navigateTo } from "./lib/url.js";
import { DRAWERS, PAGES } from "./pages/index.js";
import { renderAsync, renderButtonLink, renderEmptyState, renderError, toastContainer } from "./ui/blocks.js";
import { openDialog } from "./ui/form.js";
import { applyTheme, drawSidebar, renderSignInPage } from "./ui/shell.js";

const sidebar = h("aside.sidebar");
const heading = h("header.heading");
const content = h(".stack");
const main = h("main", { tabindex: -1 }, heading, content);
const skipLink = h("button.button.skip-link", { onclick: () => main.focus() }, "Skip to the page");

/** The view in `content`: its `pageUrl` (without drawer parameters) and its `subject`. */
let currentView = null;
let latestLoadId = 0;

async function startConsole() {
  const linkedKey = location.hash.match(/^#key=([^&]*)/)?.[1];
  if (linkedKey !== undefined) {
    history.replaceState(null, "", location.pathname);
    session.storeKey(new URLSearchParams(`key=${linkedKey.replaceAll("+", "%2B")}`).get("key"));
  }
  if (!session.key) return showSignIn();
  try {
    session.identity = await fetchIdentity();
  } catch (error) {
    if (error.reason === "invalid_key") return showSignIn(error.message);
    return setChildren(document.body, h("main.sign-in", renderError(error, startConsole)), toastContainer);
  }
  setChildren(document.body, skipLink, sidebar, main, toastContainer);
  handleUrlChange();
}

function showSignIn(message) {
  session.clearKey();
  session.identity = null;
  document.title = "Sign in · Steproute";
  setChildren(document.body, renderSignInPage(message), toastContainer);
}

function handleUrlChange() {
  // Reloading discards all data that was loaded with the previous key.
  if (location.hash.startsWith("#key=")) return location.reload();
  if (!session.identity) return;
  if (!getPageName()) history.replaceState(null, "", session.hasRole("workspace_admin") ? "#/usage" : "#/playground");
  const pageUrl = buildUrlWithParams(Object.fromEntries(Object.keys(DRAWERS).map((name) => [name, null])));
  if (pageUrl !== currentView?.pageUrl) {
    const subject = `${getPageName()} ${session.workspace} ${getUrlParams().get(PAGES[getPageName()]?.subject)}`;
    const isNavigation = subject !== currentView?.subject;
    if (isNavigation && currentView) main.focus({ preventScroll: true });
    currentView = { pageUrl, subject };
    showPage({ isNavigation });
  }
  showDrawer();
}

async function showPage({ isNavigation }) {
  const page = Object.hasOwn(PAGES, getPageName()) ? PAGES[getPageName()] : null;
  const loadId = ++latestLoadId;
  const initialFocusKey = getActiveFocusKey();
  drawSidebar(sidebar, PAGES, getPageName());
  document.title = `${page?.title ?? "Not found"} · Steproute`;
  setChildren(heading, h("h1", page?.title ?? "Not found"), h("p.muted", page?.description));
  if (isNavigation) {
    setChildren(content, h(".skeleton"));
    scrollTo(0, 0);
  }
  content.ariaBusy = "true";
  const contents = await loadPageContents(page).catch(renderError);
  if (loadId !== latestLoadId) return;
  const focusKey = getActiveFocusKey() ?? initialFocusKey;
  setChildren(content, contents);
  content.ariaBusy = null;
  if (!isNavigation) restoreFocus(focusKey);
}

async function loadPageContents(page) {
  if (!page) return renderEmptyState("There is no such page", "Choose one from the menu.");
  if (session.hasRole(page.role)) return page.load(getUrlParams());
  const hint = `The key “${session.identity.key}” has the role caller, which can send calls and read its own records. This page needs a workspace admin's key.`;
  return h(
    ".card",
    renderEmptyState(
      "This key cannot open this page",
      hint,
      renderButtonLink(buildPageUrl("playground"), "Open the Playground"),
    ),
  );
}

// Each change renders the page again, so focus is restored by the control's tag and accessible name.
const getFocusKey = (element) =>
  `${element.tagName} ${element.ariaLabel ?? element.labels?.[0]?.textContent ?? element.textContent}`;
const getActiveFocusKey = () =>
  document.activeElement.matches("main :is(a, button, input, select), .sidebar select")
    ? getFocusKey(document.activeElement)
    : null;

function restoreFocus(focusKey) {
  if (!focusKey || document.activeElement !== document.body) return;
  const controls = [...document.querySelectorAll("a, button, input, select")];
  controls.find((control) => getFocusKey(control) === focusKey)?.focus({ preventScroll: true });
}

function showDrawer() {
  document.querySelectorAll("dialog").forEach((dialog) => dialog.remove());
  const name = Object.keys(DRAWERS).find((drawerName) => getUrlParams().has(drawerName));
  if (!name) return;
  const value = getUrlParams().get(name);
  const { title, load } = DRAWERS[name];
  openDialog(
    title(value),
    renderAsync(() => load(value)),
    { onclose: () => navigateTo(buildUrlWithParams({ [name]: null })) },
  );
}

addEventListener("hashchange", handleUrlChange);
addEventListener("refresh", () => session.identity && showPage({ isNavigation: false }));
addEventListener("signedout", () => showSignIn("This key no longer works. It may have been revoked or rotated."));
applyTheme();
startConsole();
