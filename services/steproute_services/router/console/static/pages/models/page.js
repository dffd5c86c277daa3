import { admin } from "../../lib/rpc.js";
import { renderNotice, renderTabs } from "../../ui/blocks.js";
import { renderAliasesView } from "./aliases.js";
import { renderModelsView } from "./models.js";
import { renderProvidersView } from "./providers.js";

const VIEWS = { models: renderModelsView, providers: renderProvidersView, aliases: renderAliasesView };

export async function loadModelsPage(params) {
  const view = Object.hasOwn(VIEWS, params.get("view")) ? params.get("view") : "models";
  const workspace = await admin.GetWorkspace();
  return [
    renderTabs("View", "view", { models: "Models", providers: "Providers", aliases: "Aliases" }, view),
    workspace.notes.map((note) => renderNotice("warning", note)),
    VIEWS[view](workspace, params),
  ];
}
