import { h } from "../lib/dom.js";
import { showErrorToast } from "./blocks.js";

/** Renders a switch that calls `save` on each change, and reverts if `save` throws. */
export function renderAutosaveSwitch(name, checked, save) {
  async function onchange({ target }) {
    const isChecked = target.checked;
    try {
      await save(isChecked);
    } catch (error) {
      target.checked = !isChecked;
      showErrorToast(error);
    }
  }
  return h("input", { type: "checkbox", role: "switch", checked, onchange, "aria-label": name });
}
