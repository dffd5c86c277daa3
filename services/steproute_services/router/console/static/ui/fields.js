// Form fields. Each is named by the path of the request field that it fills, such as `classifier.timeout_ms`.

import { generateElementId, h, setChildren } from "../lib/dom.js";
import { renderButton } from "./blocks.js";

/** Creates a validation error for the field `name`, in the server's `path: message` format. */
export const createFieldError = (name, message) => new Error(`${name}: ${message}`);

/** Wraps `control` with its label, hint and error. `read` returns the value, or `undefined` to omit it. */
export function renderField(name, label, control, read, { hint, kind = "field" } = {}) {
  const [id, hintId, errorId] = [generateElementId(), generateElementId(), generateElementId()];
  const isGroup = control.role === "group";
  control.id = id;
  control.setAttribute("aria-describedby", `${errorId} ${hintId}`);
  if (isGroup) control.ariaLabel = label;
  const caption = isGroup ? h("span.label", label) : h("label.label", { for: id }, label);
  const notes = [h(".error", { id: errorId, role: "alert" }), h(".hint", { id: hintId }, hint)];
  return Object.assign(h(`.${kind}`, { "data-field": name }, caption, control, notes), { label, control, read });
}

/** Each of `choices` is a string or a `[value, label]` pair. */
export function renderSelect(choices, value, attributes = {}) {
  const pairs = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]));
  // A saved value that is not among `choices` must survive an edit of other fields.
  if (!pairs.some(([optionValue]) => optionValue === value) && value) pairs.push([value, value]);
  return h(
    "select",
    attributes,
    pairs.map(([optionValue, optionLabel]) =>
      h("option", { value: optionValue, selected: optionValue === value }, optionLabel),
    ),
  );
}

export function renderTextField(name, label, value, { hint, ...attributes } = {}) {
  const input = h("input", { value, autocomplete: "off", spellcheck: "false", ...attributes });
  return renderField(name, label, input, () => input.value.trim() || undefined, { hint });
}

export function renderTextAreaField(name, label, value, { hint, ...attributes } = {}) {
  const area = h("textarea", attributes, value);
  return renderField(name, label, area, () => area.value, { hint });
}

export function renderListField(name, label, values = [], options = {}) {
  const element = renderTextAreaField(name, label, values.join("\n"), { rows: 1, placeholder: "Any", ...options });
  const readLines = () => element.control.value.split("\n").map((line) => line.trim());
  return Object.assign(element, { read: () => readLines().filter(Boolean) });
}

function defineNumberField(pattern, expectedFormat) {
  return (name, label, value, options = {}) => {
    const element = renderTextField(name, label, value, { inputmode: "decimal", ...options });
    function read() {
      const inputText = element.control.value.trim();
      if (!inputText && options.required) throw createFieldError(name, "is required");
      if (inputText && !pattern.test(inputText)) throw createFieldError(name, `must be ${expectedFormat}`);
      return inputText ? Number(inputText) : undefined;
    }
    return Object.assign(element, { read });
  };
}

export const renderIntegerField = defineNumberField(/^\d{1,9}$/, "an integer of up to nine digits, with no separators");
export const renderDecimalField = defineNumberField(/^(\d{1,9}\.?\d*|\.\d+)(e-\d+)?$/, "a number such as 0.25");

export function renderSelectField(name, label, value, choices, { hint, ...attributes } = {}) {
  const dropdown = renderSelect(choices, value, attributes);
  return renderField(name, label, dropdown, () => dropdown.value || undefined, { hint });
}

export function renderSwitchField(name, label, checked, { hint } = {}) {
  const checkbox = h("input", { type: "checkbox", role: "switch", checked });
  return renderField(name, label, checkbox, () => checkbox.checked, { hint, kind: "field.switch" });
}

export function renderCheckboxField(name, label, values = [], choices, options) {
  const checkboxes = [...new Set([...choices, ...values])].map((value) =>
    h("input", { type: "checkbox", value, checked: values.includes(value) }),
  );
  const group = h(
    ".chips",
    { role: "group" },
    checkboxes.map((checkbox) => h("label.chip", checkbox, checkbox.value)),
  );
  return renderField(
    name,
    label,
    group,
    () => checkboxes.filter((checkbox) => checkbox.checked).map((checkbox) => checkbox.value),
    options,
  );
}

/** Renders a field whose value is a subset of `choices`, in the order of selection. */
export function renderOrderedListField(name, label, values = [], choices, options) {
  const group = h(".chips", { role: "group" });
  function setValues(newValues) {
    values = newValues;
    drawChips();
    group.lastChild.focus();
  }
  function drawChips() {
    const createRemoveHandler = (value) => () => setValues(values.filter((selectedValue) => selectedValue !== value));
    const renderChip = (value) =>
      h(
        "span.chip",
        value,
        renderButton("", createRemoveHandler(value), { kind: "ghost", iconName: "close", name: `Remove ${value}` }),
      );
    const unselected = choices.filter((option) => !values.includes(option));
    const onchange = (event) => setValues([...values, event.target.value]);
    setChildren(
      group,
      values.map(renderChip),
      renderSelect([["", "Add…"], ...unselected], "", { onchange, "aria-label": `Add to ${label}` }),
    );
  }
  drawChips();
  return renderField(name, label, group, () => values, options);
}
