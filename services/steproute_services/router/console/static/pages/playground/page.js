import { h, setChildren } from "../../lib/dom.js";
import { STRATEGIES, THINKING } from "../../lib/enums.js";
import { computeShare, formatCount, formatPercent, formatPlural } from "../../lib/format.js";
import { BUILT_IN_ALIASES } from "../../lib/labels.js";
import { admin, router } from "../../lib/rpc.js";
import { session } from "../../lib/session.js";
import { renderBadge, renderButton, renderCard, renderNotice } from "../../ui/blocks.js";
import { createFieldError, renderSelectField, renderTextAreaField, renderTextField } from "../../ui/fields.js";
import { renderColumns, renderForm } from "../../ui/form.js";
import { renderTrackerCard, sendCall } from "./call.js";
import { StageTracker } from "./stage-tracker.js";

const DEBOUNCE_MS = 300;
const EXAMPLE_PROMPT = `Summarize this support ticket in one sentence.

{
    "order":    4471,
    "messages": [
        "The parcel arrived a week late and the box was crushed.",
        "I would like a replacement before Friday."
    ]
}`;

// Module-level, so that both persist across navigation.
let draft = EXAMPLE_PROMPT;
const results = h(".stack", renderTrackerCard(new StageTracker("idle")));

const buildPrompt = (content) => ({ messages: [{ role: "ROLE_USER", text: content }] });
const toEnumValue = (name, value) => value && `${name}_${value.toUpperCase()}`;

export async function loadPlaygroundPage() {
  const prompt = renderTextAreaField("prompt", "Prompt", draft, { rows: 11, spellcheck: "false" });
  const optimisedPane = renderOptimisedPane(prompt.control);
  let abortController;

  async function action({ prompt: content, model, version, strategy, thinking, responseMode, agent }) {
    if (!content.trim()) throw createFieldError("prompt", "write something to send");
    const annotations = {
      agent,
      optimize: version === "optimised",
      strategy: toEnumValue("STRATEGY", strategy),
      thinking: toEnumValue("THINKING", thinking),
    };
    abortController = new AbortController();
    stopButton.hidden = false;
    const callOptions = { streamed: responseMode === "streamed", signal: abortController.signal };
    await sendCall({ model, prompt: buildPrompt(content), annotations }, results, callOptions);
    stopButton.hidden = true;
  }

  const stopButton = Object.assign(
    renderButton("Stop", () => abortController.abort()),
    { hidden: true },
  );
  const requestForm = renderForm(
    {
      submit: "Send",
      action,
      extraActions: [stopButton, h("span.small.muted", "This is a real call, billed and recorded like any other.")],
    },
    h(".two-columns", prompt, optimisedPane),
    renderColumns(
      renderSelectField("version", "Version to send", "original", [
        ["original", "Original"],
        ["optimised", "Optimised"],
      ]),
      await loadModelField(),
      renderSelectField("strategy", "Strategy", "", [["", "Inherit"], ...STRATEGIES]),
      renderSelectField("thinking", "Thinking", "", [["", "Inherit"], ...THINKING]),
      renderSelectField("responseMode", "Response", "streamed", [
        ["streamed", "Streamed"],
        ["unary", "Not streamed"],
      ]),
      renderTextField("agent", "Agent", "", { placeholder: "The key's own" }),
    ),
  );
  prompt.control.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) requestForm.requestSubmit();
  });
  return [renderKeyNotice(), renderCard({ title: "Request" }, requestForm), results];
}

function renderKeyNotice() {
  const { key, workspace } = session.identity;
  if (!session.hasRole("workspace_admin")) {
    return renderNotice(
      "accent",
      `The key “${key}” has the role caller: it can send calls here and copy snippets. The other pages need a workspace admin's key.`,
    );
  }
  if (!workspace)
    return renderNotice("warning", "The service token cannot send calls. Sign in with a workspace's key.");
  return (
    workspace !== session.workspace &&
    renderNotice("warning", `Calls sent here go to ${workspace}, the workspace of your key.`)
  );
}

async function loadModelField() {
  if (!session.hasRole("workspace_admin")) return renderTextField("model", "Model", "auto");
  const { effective } = await admin.GetWorkspace({ workspace: session.identity.workspace || session.workspace });
  const aliases = new Set([...BUILT_IN_ALIASES, ...Object.keys(effective.aliases)]);
  const modelNames = effective.models.filter((model) => model.enabled && !model.embedding).map((model) => model.name);
  return renderSelectField("model", "Model", "auto", [
    "auto",
    "discover",
    ...[...aliases].map((name) => `cap:${name}`),
    ...modelNames,
  ]);
}

/** Renders the `Optimize` result for the textarea `source`, and updates it on input. */
function renderOptimisedPane(source) {
  const optimisedText = h("pre", { tabindex: 0, "aria-label": "Optimised text" });
  const saving = h("span.align-end");
  let timer;
  async function updatePane() {
    const requestedText = source.value;
    const response = await router.Optimize({ prompt: buildPrompt(requestedText) }).catch((error) => error);
    if (requestedText !== source.value) return;
    setChildren(optimisedText, response.prompt?.messages[0]?.text);
    if (response instanceof Error) return setChildren(saving, renderBadge(response.message, "error"));
    const { saved_tokens: savedTokens, original_tokens: originalTokens } = response;
    const savingText = `${formatCount(savedTokens)} of ${formatPlural(originalTokens, "token")} saved · ${formatPercent(computeShare(savedTokens, originalTokens))}`;
    setChildren(saving, savedTokens ? renderBadge(savingText, "success") : renderBadge("Nothing to remove"));
  }
  source.addEventListener("input", () => {
    draft = source.value;
    clearTimeout(timer);
    timer = setTimeout(updatePane, DEBOUNCE_MS);
  });
  updatePane();
  return h(".field.optimised", h(".label.row", "Optimised", saving), optimisedText);
}
