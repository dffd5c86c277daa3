import { h } from "../../lib/dom.js";
import { computeShare, formatCount, formatDuration, formatEnumValue, formatPercent } from "../../lib/format.js";
import { formatDecimalUsd } from "../../lib/money.js";
import { admin, analytics, createVersionedAdmin, resolver } from "../../lib/rpc.js";
import { buildPageUrl } from "../../lib/url.js";
import { renderMeter } from "../../ui/bars.js";
import {
  notifySaved,
  renderAsync,
  renderBadge,
  renderButton,
  renderCard,
  renderEmptyState,
  renderLink,
  renderTile,
} from "../../ui/blocks.js";
import {
  renderDecimalField,
  renderIntegerField,
  renderSelectField,
  renderSwitchField,
  renderTextField,
} from "../../ui/fields.js";
import { renderColumns, renderForm } from "../../ui/form.js";
import { renderTable } from "../../ui/table.js";
import { editPolicy } from "../policies/editor.js";
import { renderConditions } from "../policies/page.js";
import { renderBudgetsCard } from "./budgets.js";

const WEEK_MS = 7 * 86_400_000;

export async function loadOptimizationPage() {
  const workspace = await admin.GetWorkspace();
  const description = "The answer length that cost scores assume. It never cuts an answer short.";
  return [
    h(
      ".two-columns",
      renderCard({ title: "Output budget", description }, renderAsync(loadOutputBudgets)),
      renderCacheCard(workspace),
    ),
    renderQualityGateCard(workspace),
    renderBudgetsCard(workspace),
  ];
}

async function loadOutputBudgets() {
  const { output_budgets: budgets } = await resolver.GetStatistics();
  const maxTokens = Math.max(...budgets.map((budget) => budget.tokens));
  const tableColumns = [
    { title: "Task type", cell: (budget) => formatEnumValue(budget.task_type, "TASK_TYPE") },
    {
      title: "Tokens",
      cell: (budget) =>
        renderMeter(
          computeShare(budget.tokens, maxTokens),
          formatCount(budget.tokens),
          budget.observed ? undefined : "var(--text-faint)",
        ),
    },
    {
      title: "Source",
      cell: (budget) => (budget.observed ? renderBadge("your calls", "accent") : renderBadge("default")),
    },
  ];
  return renderTable("Output budget", tableColumns, budgets);
}

function renderCacheCard(workspace) {
  const ttlSecondsByPolicy = new Map(
    workspace.effective.policies.map((policy) => [policy.name, policy.cache_ttl_seconds]),
  );
  const cachingPolicies = workspace.saved.policies.filter((policy) => policy.cache);
  const tableColumns = [
    { title: "Policy", cell: (policy) => h(".truncate", policy.name) },
    { title: "When", cell: renderConditions },
    { title: "TTL", numeric: true, cell: (policy) => formatDuration(ttlSecondsByPolicy.get(policy.name) * 1000) },
    {
      title: "Change",
      numeric: true,
      cell: (policy) =>
        h(
          ".row-actions",
          renderButton("Edit", () => editPolicy(workspace, policy), { kind: "ghost", name: `Edit ${policy.name}` }),
        ),
    },
  ];
  async function loadHitRateTile() {
    const { totals } = await analytics.GetUsage({
      filter: { start_time: new Date(Date.now() - WEEK_MS) },
      max_groups: 1,
    });
    const requestsLink = renderLink(
      buildPageUrl("observability", { status: "cached" }),
      `${formatCount(totals.cached)} of ${formatCount(totals.calls)} requests`,
    );
    return renderTile("Answered from the cache", formatPercent(computeShare(totals.cached, totals.calls)), [
      requestsLink,
      " in the last 7 days",
    ]);
  }
  const emptyState = renderEmptyState(
    "The cache is off",
    "A policy turns it on for the calls that it matches: choose “Reuse answers to identical requests”.",
  );
  const actions = renderButton("New policy", () => editPolicy(workspace), { iconName: "plus" });
  const description = "Exact matches only. A bad outcome evicts an answer.";
  return renderCard(
    { title: "Response cache", description, actions },
    renderAsync(loadHitRateTile),
    renderTable("Policies that cache", tableColumns, cachingPolicies, { emptyState }),
  );
}

function renderQualityGateCard(workspace) {
  const { quality_gate: gate, discovery, models } = workspace.effective;
  const judges = models.filter((model) => model.enabled && !model.embedding && model.prices).map(({ name }) => name);
  async function action(_, { values: settings, clearedPaths: reset }) {
    notifySaved("The settings were saved.", await createVersionedAdmin(workspace).UpdateSettings({ settings, reset }));
  }
  const description =
    "Each step that is served below its baseline is tested: by reported outcomes first, then by a judge.";
  const fields = [
    renderColumns(
      renderTextField(
        "quality_gate.daily_budget_usd",
        "Dollars a day for each agent",
        formatDecimalUsd(gate.daily_budget_nano_usd),
        {
          inputmode: "decimal",
          hint: "The cap on baseline and judge calls.",
        },
      ),
      renderDecimalField("quality_gate.max_score_loss", "Max score loss", gate.max_score_loss, {
        required: true,
        hint: "How far a candidate's mean score, from 0 to 1, may be below the anchor's.",
      }),
      renderSelectField("quality_gate.judge", "Judge", gate.judge, [["", "The most capable model"], ...judges], {
        hint: "The model that grades completions.",
      }),
      renderDecimalField("quality_gate.audit_rate", "Audit rate", gate.audit_rate, {
        required: true,
        hint: "The share of a confirmed model's calls still judged.",
      }),
      renderIntegerField("quality_gate.control_percent", "Control percent", gate.control_percent, {
        required: true,
        hint: "The runs that stay on the anchors, once an agent reports run outcomes.",
      }),
      renderDecimalField("discovery.match_rate", "Match rate threshold", discovery.match_rate || undefined, {
        hint: "Optional: the share of answers that must also match the anchor's.",
      }),
      renderIntegerField("discovery.rounds", "Rounds", discovery.rounds, {
        required: true,
        hint: "Paired rounds before a winner serves.",
      }),
    ),
    renderSwitchField("quality_gate.enabled", "Sample baseline and judge calls", gate.enabled),
    renderSwitchField("discovery.confirm", "Go on testing a winner until it is confirmed", discovery.confirm),
    renderSwitchField("discovery.cascades", "Try cascades of two cheap models and a third", discovery.cascades),
    renderSwitchField("discovery.platform", "Search on platform keys", discovery.platform, {
      hint: "Prompts may then reach providers that this workspace has not connected. Provider restrictions still apply.",
    }),
  ];
  return renderCard({ title: "Quality gate", description }, renderForm({ submit: "Save", action }, fields));
}
