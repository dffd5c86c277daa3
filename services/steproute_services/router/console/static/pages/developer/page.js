import { session } from "../../lib/session.js";
import { renderNotice } from "../../ui/blocks.js";
import { loadKeysCard } from "./keys.js";
import { renderSnippetsCard } from "./snippets.js";

export async function loadDeveloperPage(params) {
  const keysCard = session.hasRole("workspace_admin")
    ? await loadKeysCard()
    : renderNotice(
        "accent",
        `The key “${session.identity.key}” has the role caller. Managing keys needs a workspace admin's.`,
      );
  return [keysCard, renderSnippetsCard(params.get("client"))];
}
