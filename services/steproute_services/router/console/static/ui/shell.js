// The sidebar, the theme and the sign-in form.

import { h, setChildren } from "../lib/dom.js";
import { fetchIdentity } from "../lib/rpc.js";
import { session } from "../lib/session.js";
import { buildPageUrl, getPageName, navigateTo } from "../lib/url.js";
import { renderButton, renderCode, renderNotice } from "./blocks.js";
import { createFieldError, renderSelect, renderSwitchField, renderTextField } from "./fields.js";
import { renderForm } from "./form.js";
import { renderIcon } from "./icons.js";

const THEME_STORAGE_KEY = "steproute.theme";

export function applyTheme(theme = localStorage.getItem(THEME_STORAGE_KEY) ?? "system") {
  document.documentElement.dataset.theme = theme;
  localStorage.setItem(THEME_STORAGE_KEY, theme);
}

const renderBrand = () => h(".brand", h("img", { src: "console/icon.svg", alt: "" }), "Steproute");

function signOut() {
  session.clearKey();
  location.reload();
}

export function drawSidebar(element, pages, currentPageName) {
  const { key, role, workspaces } = session.identity;
  function renderNavigationLink([name, page]) {
    const isLocked = !session.hasRole(page.role);
    const attributes = { href: buildPageUrl(name), "aria-current": name === currentPageName && "page" };
    const lockIcon =
      isLocked && h("span.align-end", { role: "img", "aria-label": "needs a higher role" }, renderIcon("lock"));
    return [
      page.section && h(".section", page.section),
      h(isLocked ? "a.locked" : "a", attributes, renderIcon(name), page.title, lockIcon),
    ];
  }
  const onchange = (event) => navigateTo(buildPageUrl(getPageName(), { workspace: event.target.value }));
  const themes = [
    ["system", "System theme"],
    ["light", "Light"],
    ["dark", "Dark"],
  ];
  const menuButton = renderButton("", () => (menuButton.ariaExpanded = element.classList.toggle("open")), {
    kind: "ghost.menu",
    iconName: "menu",
    name: "Menu",
  });
  menuButton.ariaExpanded = false;
  element.classList.remove("open");
  setChildren(
    element,
    h(".row", renderBrand(), menuButton),
    renderSelect(workspaces, session.workspace, {
      onchange,
      "aria-label": "Workspace",
      disabled: workspaces.length < 2,
    }),
    h("nav", { "aria-label": "Pages" }, Object.entries(pages).map(renderNavigationLink)),
    h(
      "footer",
      h(".truncate", h("strong", key || "Service token"), h(".small.muted", role.replace("_", " "))),
      h(
        ".row",
        renderSelect(themes, localStorage.getItem(THEME_STORAGE_KEY), {
          onchange: (event) => applyTheme(event.target.value),
          "aria-label": "Theme",
        }),
        renderButton("Sign out", signOut, { kind: "ghost" }),
      ),
    ),
  );
}

export function renderSignInPage(message) {
  async function action({ key = "", remember }) {
    if (!/^[ -~]+$/.test(key)) throw createFieldError("key", "paste a Steproute key, which is plain ASCII text");
    await fetchIdentity(key).catch((error) => Promise.reject(createFieldError("key", error.message)));
    session.storeKey(key, { persistent: remember });
    location.reload();
  }
  const hint = [renderCode("steproute up"), " makes the first key, and ", renderCode("steproute keys"), " makes more."];
  return h(
    "main.sign-in",
    h(
      ".card",
      renderBrand(),
      h("h1", "Sign in to the console"),
      message && renderNotice("warning", message),
      renderForm(
        { submit: "Sign in", action },
        renderTextField("key", "Key", "", { type: "password", autofocus: true, hint }),
        renderSwitchField("remember", "Stay signed in on this device", false),
      ),
    ),
  );
}
