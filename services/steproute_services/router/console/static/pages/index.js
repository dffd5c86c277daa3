import { callDrawer } from "../ui/call.js";
import { loadAgentsPage } from "./agents/page.js";
import { loadDeveloperPage } from "./developer/page.js";
import { loadModelsPage } from "./models/page.js";
import { loadObservabilityPage } from "./observability/page.js";
import { loadOptimizationPage } from "./optimization/page.js";
import { loadOrganizationPage } from "./organization/page.js";
import { loadPlaygroundPage } from "./playground/page.js";
import { loadPoliciesPage } from "./policies/page.js";
import { loadRunsPage } from "./runs/page.js";
import { groupDrawer } from "./usage/groups.js";
import { loadUsagePage } from "./usage/page.js";

const definePage = (load, title, description, overrides) => ({
  load,
  title,
  description,
  role: "workspace_admin",
  ...overrides,
});

/**
 * The pages by their URL names, in menu order. `load(params)` returns a page's contents, and `subject` names
 * the URL parameter that switches it from a list to one entry.
 */
export const PAGES = {
  playground: definePage(loadPlaygroundPage, "Playground", "Send a prompt and watch it being routed.", {
    role: "caller",
  }),
  usage: definePage(loadUsagePage, "Usage & cost", "What was spent, by whom, and what routing saved.", {
    section: "Monitor",
  }),
  observability: definePage(loadObservabilityPage, "Observability", "Every request, and how the gateway is doing."),
  runs: definePage(loadRunsPage, "Runs", "The calls that served one job, step by step.", { subject: "run" }),
  agents: definePage(loadAgentsPage, "Agents", "The search for each step's cheapest adequate model.", {
    subject: "agent",
  }),
  policies: definePage(
    loadPoliciesPage,
    "Policies",
    "Rules that route, cap or block calls, or restrict their providers.",
    { section: "Configure" },
  ),
  models: definePage(loadModelsPage, "Models & providers", "What calls can be routed to, and at what price."),
  organization: definePage(
    loadOrganizationPage,
    "Organization",
    "How this workspace classifies requests and ranks models.",
  ),
  optimization: definePage(
    loadOptimizationPage,
    "Optimization",
    "Output budgets, the response cache, the quality gate and spending limits.",
  ),
  developer: definePage(loadDeveloperPage, "Developer", "Keys, and code to paste.", { role: "caller" }),
};

/** Each drawer opens over any page whose URL has a parameter of that name. */
export const DRAWERS = { call: callDrawer, group: groupDrawer };
