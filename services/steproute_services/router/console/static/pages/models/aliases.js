import { h } from "../../lib/dom.js";
import { toSentenceCase } from "../../lib/format.js";
import { BUILT_IN_ALIASES } from "../../lib/labels.js";
import { createVersionedAdmin } from "../../lib/rpc.js";
import { notifySaved, renderButton, renderCard, renderCode, renderMutedText } from "../../ui/blocks.js";
import { createFieldError, renderOrderedListField, renderTextField } from "../../ui/fields.js";
import { getSaveOptions, openFormDialog, renderConfirmButton } from "../../ui/form.js";
import { renderTable } from "../../ui/table.js";
import { renderRemovalConsequence } from "./removal.js";

const VARIANTS = {
  cheap: "Used when the focus is cost.",
  standard: "Used when the focus is balanced.",
  premium: "Used when the focus is quality.",
};

export function renderAliasesView(workspace) {
  const { saved: savedConfig, effective } = workspace;
  const findEntry = (name) => savedConfig.aliases.find((alias) => alias.name === name);
  const models = effective.models.filter((model) => !model.embedding).map((model) => model.name);

  function editAlias(name) {
    async function action(alias, { paths }) {
      if (!Object.keys(VARIANTS).some((variant) => alias[variant].length))
        throw createFieldError("standard", "add a model here, or under Cheap or Premium");
      const request = { alias, ...getSaveOptions(findEntry(name), paths) };
      notifySaved(`Saved cap:${alias.name}.`, await createVersionedAdmin(workspace).SaveEntry(request));
    }
    openFormDialog(
      { title: name ? `Edit cap:${name}` : "New alias", action },
      renderTextField("name", "Name", name, { readonly: Boolean(name), hint: "Callers request it as cap:<name>." }),
      Object.entries(VARIANTS).map(([variant, hint]) =>
        renderOrderedListField(variant, toSentenceCase(variant), findEntry(name)?.[variant], models, { hint }),
      ),
    );
  }
  function renderRowActions(name) {
    const consequence = BUILT_IN_ALIASES.includes(name)
      ? "It is derived from the tiers again."
      : renderRemovalConsequence(workspace, "alias", name, "Calls that request it will be rejected.");
    const deleteAlias = async () =>
      notifySaved(`Deleted cap:${name}.`, await createVersionedAdmin(workspace).DeleteEntry({ alias: name }));
    return h(
      ".row-actions",
      renderButton("Edit", () => editAlias(name), { kind: "ghost", name: `Edit ${name}` }),
      findEntry(name) && renderConfirmButton("Delete", name, consequence, deleteAlias),
    );
  }
  const columns = [
    { title: "Alias", cell: (name) => renderCode(`cap:${name}`) },
    ...Object.keys(VARIANTS).map((variant) => ({
      title: toSentenceCase(variant),
      cell: (name) =>
        findEntry(name) ? effective.aliases[name][variant].join(", ") : renderMutedText("From the tiers"),
    })),
    { title: "Change", numeric: true, cell: renderRowActions },
  ];
  const names = [...new Set([...BUILT_IN_ALIASES, ...savedConfig.aliases.map((alias) => alias.name)])];
  const description = "A program asks for a kind of model, and you decide which. Each list is in order of preference.";
  return renderCard(
    {
      title: "Aliases",
      description,
      actions: renderButton("New alias", () => editAlias(), { kind: "primary", iconName: "plus" }),
    },
    renderTable("Aliases", columns, names),
  );
}
