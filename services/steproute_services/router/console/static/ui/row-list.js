// A form field whose value is a list of records, each edited as one row of inputs.

import { h } from "../lib/dom.js";
import { renderButton } from "./blocks.js";
import { createFieldError, renderField } from "./fields.js";

/**
 * `renderRowFields(record)` returns a row's fields, each named by its key in the record. Keys without a field are kept.
 * `rowLabel` names one row, such as `deployment`.
 */
export function renderRowListField(name, label, records, { rowLabel, renderRowFields, hint }) {
  const rows = new Map();
  const addButton = renderButton(`Add a ${rowLabel}`, () => appendRow({})[0].control.focus(), { iconName: "plus" });
  const group = h(".row-list", { role: "group" }, addButton);

  function appendRow(record) {
    const fields = renderRowFields(record);
    const fieldsByKey = new Map(fields.map((field) => [field.dataset.field, field]));
    // The enclosing form must read the list, and not each input.
    fields.forEach((field) => delete field.dataset.field);
    function removeRow() {
      rows.delete(row);
      row.remove();
      addButton.focus();
    }
    const removeButton = renderButton("", removeRow, { kind: "ghost", iconName: "close", name: `Remove ${rowLabel}` });
    const row = h(".row-list-item", { role: "group", "aria-label": rowLabel }, h(".columns", fields), removeButton);
    rows.set(row, { record, fieldsByKey });
    addButton.before(row);
    return fields;
  }
  function readRow({ record, fieldsByKey }, index) {
    try {
      return { ...record, ...Object.fromEntries([...fieldsByKey].map(([key, field]) => [key, field.read()])) };
    } catch (error) {
      throw createFieldError(`${name}[${index}]`, error.message);
    }
  }
  records.forEach(appendRow);
  return renderField(name, label, group, () => [...rows.values()].map(readRow), { hint });
}
