// The dialog for an agent's own quality settings.

import { createVersionedAdmin } from "../../lib/rpc.js";
import { notifySaved } from "../../ui/blocks.js";
import { renderDecimalField, renderIntegerField, renderTextAreaField } from "../../ui/fields.js";
import { getSaveOptions, openFormDialog } from "../../ui/form.js";

export function openQualitySettingsDialog(workspace, name) {
  const saved = workspace.saved.agents.find((agent) => agent.name === name);
  async function action(_, { values, paths }) {
    const request = { agent: { name, ...values }, ...getSaveOptions(saved, paths) };
    notifySaved("The settings were saved.", await createVersionedAdmin(workspace).SaveEntry(request));
  }
  openFormDialog(
    { title: `Quality settings for ${name}`, kind: "modal", action },
    renderDecimalField("max_score_loss", "Max score loss", saved?.max_score_loss, {
      hint: `Empty for the workspace's, ${workspace.effective.quality_gate.max_score_loss}.`,
    }),
    renderIntegerField("control_percent", "Control percent", saved?.control_percent, {
      hint: `The runs that stay on the anchors. Empty for the workspace's, ${workspace.effective.quality_gate.control_percent}.`,
    }),
    renderTextAreaField("rubric", "Rubric", saved?.rubric, {
      hint: "Extra criteria for the judge. Earlier grades are kept until you reset a step.",
    }),
  );
}
