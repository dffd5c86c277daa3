import { h } from "../../lib/dom.js";
import { formatDuration } from "../../lib/format.js";
import { admin, createVersionedAdmin } from "../../lib/rpc.js";
import {
  notifySaved,
  renderBadge,
  renderButton,
  renderCard,
  renderEmptyState,
  renderMutedText,
} from "../../ui/blocks.js";
import { renderConfirmButton } from "../../ui/form.js";
import { renderTable } from "../../ui/table.js";
import { editPolicy } from "./editor.js";
import { renderPolicyTester } from "./tester.js";

const CONDITION_LABELS = {
  task_type: "task",
  step_class: "step",
  capability: "needs",
  agent: "agent",
  team: "team",
  key: "key",
};

export function renderConditions({ when }) {
  const { complexity_min: minComplexity, complexity_max: maxComplexity } = when ?? {};
  const conditions = [
    ...Object.entries(CONDITION_LABELS).map(
      ([field, label]) => when?.[field].length && `${label}: ${when[field].join(" or ")}`,
    ),
    (minComplexity || maxComplexity) && `complexity ${minComplexity ?? 1} to ${maxComplexity ?? 5}`,
  ].filter(Boolean);
  return conditions.length
    ? h(
        ".chips",
        conditions.map((condition) => renderBadge(condition)),
      )
    : renderMutedText("Every call");
}

function renderPolicyActions(policy) {
  const { ttl_seconds: seconds } = policy.cache ?? {};
  const badges = [
    policy.block && renderBadge("block", "error"),
    policy.prefer && renderBadge(`prefer ${policy.prefer}`, "accent"),
    policy.force_model && renderBadge(`force ${policy.force_model}`, "accent"),
    policy.allow_providers.length > 0 && renderBadge(`only ${policy.allow_providers.join(", ")}`, "warning"),
    policy.deny_providers.length > 0 && renderBadge(`never ${policy.deny_providers.join(", ")}`, "warning"),
    policy.max_cost_usd && renderBadge(`at most $${policy.max_cost_usd} a call`, "warning"),
    policy.cache && renderBadge(seconds ? `cache for ${formatDuration(seconds * 1000)}` : "cache", "success"),
  ].filter(Boolean);
  return badges.length ? h(".chips", badges) : renderMutedText("Nothing");
}

export async function loadPoliciesPage() {
  const workspace = await admin.GetWorkspace();
  const policies = workspace.saved.policies;
  const names = policies.map((policy) => policy.name);

  function renderMoveButton({ name }, direction, offset) {
    const index = names.indexOf(name);
    const movePolicy = async () =>
      notifySaved(
        `Moved ${name} ${direction}.`,
        await createVersionedAdmin(workspace).ReorderPolicies({
          names: names.toSpliced(index, 1).toSpliced(index + offset, 0, name),
        }),
      );
    return renderButton("", movePolicy, {
      kind: "ghost",
      iconName: direction,
      name: `Move ${name} ${direction}`,
      disabled: !(index + offset in names),
    });
  }
  const deletePolicy = async (name) =>
    notifySaved(`Deleted ${name}.`, await createVersionedAdmin(workspace).DeleteEntry({ policy: name }));
  const renderRowActions = (policy) =>
    h(
      ".row-actions",
      renderMoveButton(policy, "up", -1),
      renderMoveButton(policy, "down", 1),
      renderButton("Edit", () => editPolicy(workspace, policy), { kind: "ghost", name: `Edit ${policy.name}` }),
      renderConfirmButton("Delete", policy.name, "It stops applying to new calls at once.", () =>
        deletePolicy(policy.name),
      ),
    );
  const columns = [
    {
      title: "Policy",
      cell: (policy) =>
        h(".truncate", renderMutedText(`${names.indexOf(policy.name) + 1}. `), h("strong", policy.name)),
    },
    { title: "When", cell: renderConditions },
    { title: "Then", cell: renderPolicyActions },
    { title: "Change", numeric: true, cell: renderRowActions },
  ];
  const description =
    "When several match, a block wins, provider restrictions intersect, the lowest cap applies, and the first sets the preference and forced model.";
  const hint =
    "Every call is allowed and ranked by the workspace's weights. A policy can prefer cost for summaries, or keep a team's prompts at one provider.";
  return [
    renderCard(
      {
        title: "Policies",
        description,
        actions: renderButton("New policy", () => editPolicy(workspace), { kind: "primary", iconName: "plus" }),
      },
      renderTable("Policies", columns, policies, { emptyState: renderEmptyState("No policies yet", hint) }),
    ),
    renderPolicyTester(workspace),
  ];
}
