import { h } from "../../lib/dom.js";
import { BUDGET_SCOPES } from "../../lib/enums.js";
import { computeShare, formatEnumValue, formatPercent } from "../../lib/format.js";
import { createVersionedAdmin, policy } from "../../lib/rpc.js";
import { renderMeter } from "../../ui/bars.js";
import {
  notifySaved,
  renderAsync,
  renderButton,
  renderCard,
  renderEmptyState,
  renderMoney,
  renderTwoLines,
} from "../../ui/blocks.js";
import { renderSelectField, renderTextField } from "../../ui/fields.js";
import { getSaveOptions, openFormDialog, renderColumns, renderConfirmButton } from "../../ui/form.js";
import { renderTable } from "../../ui/table.js";

const WARNING_SHARE = 0.8;

function renderUsageMeter({ budget, spent_nano_usd, held_nano_usd }) {
  const share =
    budget.limit_nano_usd === "0"
      ? 1
      : computeShare(BigInt(spent_nano_usd) + BigInt(held_nano_usd), budget.limit_nano_usd);
  return renderMeter(share, formatPercent(share), share >= WARNING_SHARE ? "var(--error)" : undefined);
}

export function renderBudgetsCard(workspace) {
  const findEntry = (name) => workspace.saved.budgets.find((budget) => budget.name === name);
  const deleteBudget = async (name) =>
    notifySaved(`Deleted ${name}.`, await createVersionedAdmin(workspace).DeleteEntry({ budget: name }));
  const renderRowActions = ({ budget: { name } }) =>
    h(
      ".row-actions",
      renderButton("Edit", () => editBudget(workspace, findEntry(name)), { kind: "ghost", name: `Edit ${name}` }),
      renderConfirmButton("Delete", name, "Its limit stops applying immediately.", () => deleteBudget(name)),
    );
  const tableColumns = [
    {
      title: "Budget",
      cell: ({ budget, subject }) =>
        renderTwoLines(
          h("strong", budget.name),
          `${formatEnumValue(budget.scope, "BUDGET_SCOPE")} ${subject || budget.subject}`,
        ),
    },
    { title: "Period", cell: ({ period }) => h("span.nowrap", period || "In total") },
    { title: "Used", cell: renderUsageMeter },
    { title: "Spent", numeric: true, cell: (usage) => renderMoney(usage.spent_nano_usd) },
    { title: "Reserved", numeric: true, cell: (usage) => renderMoney(usage.held_nano_usd) },
    { title: "Limit", numeric: true, cell: (usage) => renderMoney(usage.budget.limit_nano_usd) },
    { title: "Change", numeric: true, cell: renderRowActions },
  ];
  const emptyState = renderEmptyState(
    "Nothing limits spending",
    "Add a budget for the workspace, a team, a key, an agent or each run.",
  );
  const description = "A call's maximum cost is reserved before it is sent, so parallel calls cannot overrun a limit.";
  return renderCard(
    {
      title: "Budgets",
      description,
      actions: renderButton("New budget", () => editBudget(workspace), { iconName: "plus" }),
    },
    renderAsync(async () =>
      renderTable("Budgets", tableColumns, (await policy.ListBudgetUsage()).budgets, { emptyState }),
    ),
  );
}

function editBudget(workspace, entry) {
  const action = async (budget, { paths }) =>
    notifySaved(
      `Saved ${budget.name}.`,
      await createVersionedAdmin(workspace).SaveEntry({ budget, ...getSaveOptions(entry, paths) }),
    );
  openFormDialog(
    { title: entry ? `Edit ${entry.name}` : "New budget", action },
    renderTextField("name", "Name", entry?.name, { readonly: Boolean(entry) }),
    renderColumns(
      renderSelectField("scope", "Scope", entry?.scope, BUDGET_SCOPES),
      renderTextField("subject", "Only for", entry?.subject, {
        hint: "One team, key or agent. Empty gives each its own limit.",
      }),
    ),
    renderColumns(
      renderTextField("limit_usd", "Limit in dollars", entry?.limit_usd, { inputmode: "decimal" }),
      renderSelectField("period", "Period", entry?.period, [["", "A month, or a whole run"], "day", "month", "total"], {
        hint: "Days and months start in UTC.",
      }),
    ),
  );
}
