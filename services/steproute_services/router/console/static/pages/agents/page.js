import { h } from "../../lib/dom.js";
import { EMPTY_VALUE, formatCount } from "../../lib/format.js";
import { parseUsd } from "../../lib/money.js";
import { admin, createVersionedAdmin, discovery } from "../../lib/rpc.js";
import { session } from "../../lib/session.js";
import { buildPageUrl, buildUrlWithParams } from "../../lib/url.js";
import {
  notifySaved,
  renderButton,
  renderButtonLink,
  renderCard,
  renderEmptyState,
  renderLink,
  renderMoney,
  renderTile,
} from "../../ui/blocks.js";
import { createFieldError, renderTextField } from "../../ui/fields.js";
import { openFormDialog } from "../../ui/form.js";
import { renderAutosaveSwitch } from "../../ui/switch.js";
import { renderRowLink, renderTable } from "../../ui/table.js";
import { renderRunCards } from "./runs.js";
import { openQualitySettingsDialog } from "./settings.js";
import { renderStepCard } from "./step.js";
import { loadUnmatchedOutcomes } from "./unmatched.js";

async function setDiscovery(workspace, name, enabled) {
  const isListed = workspace.saved.agents.some((agent) => agent.name === name);
  const request = { agent: { name, discovery: enabled }, fields: isListed ? ["discovery"] : [] };
  notifySaved(
    `Discovery is ${enabled ? "on" : "off"} for ${name}.`,
    await createVersionedAdmin(workspace).SaveEntry(request),
  );
}

const renderDiscoverySwitch = (workspace, report) =>
  renderAutosaveSwitch(`Discovery for ${report.agent}`, report.discovery, (enabled) =>
    setDiscovery(workspace, report.agent, enabled),
  );
const renderCredit = (report) =>
  report.credit_left_nano_usd === undefined ? EMPTY_VALUE : renderMoney(report.credit_left_nano_usd);
const renderSaving = (report, field) => renderMoney(report.savings?.[field] ?? 0);

const createColumns = (workspace) => [
  {
    title: "Agent",
    cell: (report) => h(".truncate", renderRowLink(buildUrlWithParams({ agent: report.agent }), report.agent)),
  },
  { title: "Discovery", cell: (report) => renderDiscoverySwitch(workspace, report) },
  { title: "Steps", numeric: true, cell: (report) => formatCount(report.step_count) },
  { title: "Saving realised", numeric: true, cell: (report) => renderSaving(report, "realised_nano_usd") },
  { title: "Potential saving", numeric: true, cell: (report) => renderSaving(report, "on_offer_nano_usd") },
  { title: "Exploration", numeric: true, cell: (report) => renderSaving(report, "exploration_nano_usd") },
  { title: "Credit left", numeric: true, cell: renderCredit },
];

export async function loadAgentsPage(params) {
  const workspace = await admin.GetWorkspace();
  const agent = params.get("agent");
  const sections = await Promise.all([
    agent === null ? loadAgentList(workspace) : loadAgentDetail(workspace, agent),
    loadUnmatchedOutcomes(agent ?? ""),
  ]);
  return sections.flat();
}

async function loadAgentList(workspace) {
  const { agents: reports } = await discovery.ListAgentReports();
  const reportedAgents = new Set(reports.map((report) => report.agent));
  const agentsWithoutReports = workspace.effective.agents
    .filter(({ name }) => !reportedAgents.has(name))
    .map((agent) => ({ agent: agent.name, discovery: agent.discovery, step_count: 0 }));
  const hint =
    "An agent appears once its calls have been tested. Turn discovery on for one, or send calls with the model “discover”.";
  const description =
    "The switch covers an agent's auto calls. The model “discover”, or a step's own mode, overrides it.";
  return renderCard(
    {
      title: "Agents",
      description,
      actions: renderButton("Turn discovery on", () => openEnableDiscoveryDialog(workspace), { iconName: "plus" }),
    },
    renderTable("Agents", createColumns(workspace), [...reports, ...agentsWithoutReports], {
      emptyState: renderEmptyState(
        "Nothing has been learned yet",
        hint,
        renderButtonLink(buildPageUrl("developer"), "See the snippets"),
      ),
    }),
  );
}

async function loadAgentDetail(workspace, agent) {
  const backLink = renderLink(buildUrlWithParams({ agent: null }), "← All agents");
  const response = await discovery
    .GetAgentReport({ agent })
    .catch((error) => (error.reason === "not_found" ? null : Promise.reject(error)));
  const emptyState = h(
    ".card",
    renderEmptyState(
      `Nothing has been learned about ${agent}`,
      "Its steps appear here once it makes calls with discovery on.",
    ),
  );
  if (!response) return [h("p", backLink), emptyState];
  const report = response.agent;
  const actions = [
    h("label.row", renderDiscoverySwitch(workspace, report), "Discovery"),
    renderButton("Quality settings", () => openQualitySettingsDialog(workspace, agent)),
    session.hasRole("operator") && renderButton("Add credit", () => openAddCreditDialog(agent)),
    renderButtonLink(buildPageUrl("runs", { agent }), "See its runs"),
  ];
  return [
    h("p", backLink),
    h(".row", h("h2.title.truncate", agent), h(".row.align-end", actions)),
    h(
      ".tiles",
      renderTile("Saving realised", renderSaving(report, "realised_nano_usd"), "estimated, before exploration"),
      renderTile("Potential saving", renderSaving(report, "on_offer_nano_usd"), "had the winners run on your keys"),
      renderTile("Exploration", renderSaving(report, "exploration_nano_usd"), [
        renderMoney(report.spent_today_nano_usd),
        " today, of ",
        renderMoney(report.daily_budget_nano_usd),
      ]),
      renderTile(
        "Credit left",
        renderCredit(report),
        report.credit_left_nano_usd === undefined ? "granted at its first search" : "for searches and platform keys",
      ),
    ),
    report.runs && renderRunCards(report.runs),
    report.steps.length ? report.steps.map((step) => renderStepCard(agent, step)) : emptyState,
  ];
}

function openEnableDiscoveryDialog(workspace) {
  const action = ({ name }) => setDiscovery(workspace, name, true);
  const hint = "As its calls name it. Calls that name no agent belong to “default”.";
  openFormDialog(
    { title: "Turn discovery on", submit: "Turn on", kind: "modal", action },
    renderTextField("name", "Agent", "", { hint }),
  );
}

function openAddCreditDialog(agent) {
  // Constant across retries, so that a lost response does not add the amount twice.
  const requestIdPrefix = crypto.getRandomValues(new Uint32Array(4)).join("-");
  async function action({ amount = "" }) {
    const amount_nano_usd = parseUsd(amount);
    if (!amount_nano_usd) throw createFieldError("amount", "must be a number of dollars, such as 2.50");
    await discovery.TopUpCredit({ agent, amount_nano_usd, request_id: `${requestIdPrefix}-${amount_nano_usd}` });
    notifySaved("The credit was added.");
  }
  openFormDialog(
    { title: `Add credit for ${agent}`, submit: "Add", kind: "modal", action },
    renderTextField("amount", "Dollars", "5", { inputmode: "decimal" }),
  );
}
