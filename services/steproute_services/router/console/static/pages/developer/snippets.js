import { h } from "../../lib/dom.js";
import { renderAsync, renderCard, renderCopyableText, renderTabs } from "../../ui/blocks.js";

const describeSdk = (title, directory) => ({
  title,
  description: `Steproute's own client, from sdk/${directory}. It calls the gRPC address in STEPROUTE_ADDRESS, by default 127.0.0.1:50051.`,
});

// Each has a file of its name in snippets/.
const CLIENTS = {
  curl: {
    title: "curl",
    description: "The response's routing block says which model answered, why, and at what cost.",
  },
  "openai-python": {
    title: "OpenAI, Python",
    description: "Only the base URL and the key have to change. Naming the step lets Steproute learn about it.",
  },
  "openai-node": {
    title: "OpenAI, Node.js",
    description: "The Responses API, with the agent and the step as headers.",
  },
  "anthropic-python": {
    title: "Anthropic, Python",
    description: "The Messages API reaches every provider too. Its base URL has no /v1.",
  },
  python: describeSdk("Python", "python"),
  typescript: describeSdk("TypeScript", "typescript"),
  go: describeSdk("Go", "go"),
  java: describeSdk("Java", "java"),
};

async function fetchSnippet(client) {
  const response = await fetch(`console/snippets/${client}.txt`);
  if (!response.ok) throw new Error("The snippet could not be loaded.");
  return (await response.text()).replaceAll("{URL}", new URL(".", location).href.slice(0, -1));
}

export function renderSnippetsCard(requestedClient) {
  const client = Object.hasOwn(CLIENTS, requestedClient) ? requestedClient : "curl";
  const titles = Object.fromEntries(Object.entries(CLIENTS).map(([name, { title }]) => [name, title]));
  return renderCard(
    { title: "Snippets", description: "Each reads its key from the variable STEPROUTE_KEY." },
    renderTabs("Client", "client", titles, client),
    h("p.muted", CLIENTS[client].description),
    renderAsync(async () => renderCopyableText(await fetchSnippet(client), "the snippet")),
  );
}
