// A report's period and dimension filters, which are stored in the URL.

import { h, setChildren } from "../lib/dom.js";
import { DIMENSIONS } from "../lib/labels.js";
import { buildPageUrl, buildUrlWithParams, getUrlParams, navigateTo, refreshPage } from "../lib/url.js";
import { renderButton, renderButtonLink, renderEmptyState } from "./blocks.js";
import { renderSelect, renderSelectField, renderTextField } from "./fields.js";
import { openFormDialog } from "./form.js";
import { renderIcon } from "./icons.js";
import { getPeriod, getTimeBounds, renderPeriodControls } from "./period.js";

const getDimensionFilters = () =>
  Object.fromEntries([...getUrlParams()].filter(([name]) => Object.hasOwn(DIMENSIONS, name)));

/** Builds the `Filter` message from the URL parameters. */
export const buildReportFilter = async () => ({ ...(await getTimeBounds()), where: getDimensionFilters() });

/** Returns the current filter as URL parameters, for a link to another report. */
export const getFilterParams = () => ({
  ...Object.fromEntries(["period", "from", "to"].map((name) => [name, getUrlParams().get(name)])),
  ...getDimensionFilters(),
});

const createFilterHandler = (name) => (event) => navigateTo(buildUrlWithParams({ [name]: event.target.value || null }));

/** Each of `dropdownDimensions` gets a dropdown; any other filtered dimension appears as a chip. */
export function renderFilterBar(dropdownDimensions, ...actions) {
  const renderDropdown = (name) => {
    const { label, choices } = DIMENSIONS[name];
    return h(
      "label.filter",
      h("span", label),
      renderSelect([["", "All"], ...choices], getDimensionFilters()[name], {
        onchange: createFilterHandler(name),
        "aria-label": label,
      }),
    );
  };
  const renderChip = ([name, value]) => {
    const { label } = DIMENSIONS[name];
    const attributes = { href: buildUrlWithParams({ [name]: null }), "aria-label": `Remove the filter ${label}` };
    return h("a.chip.active", attributes, h("span.truncate", `${label}: ${value || "none"}`), renderIcon("close"));
  };
  return h(
    ".filters",
    { role: "search" },
    renderPeriodControls(),
    dropdownDimensions.map(renderDropdown),
    Object.entries(getDimensionFilters())
      .filter(([name, value]) => !dropdownDimensions.includes(name) || !value)
      .map(renderChip),
    renderButton("Filter", openFilterDialog, { kind: "ghost", iconName: "plus", name: "Add a filter" }),
    h(".row.align-end", actions, renderButton("", refreshPage, { iconName: "refresh", name: "Refresh" })),
  );
}

function openFilterDialog() {
  const valueContainer = h("div");
  function showValueField(name) {
    const { choices } = DIMENSIONS[name];
    const hint = "An exact match. Leave it empty for calls that have none.";
    setChildren(
      valueContainer,
      choices ? renderSelectField("value", "Value", "", choices) : renderTextField("value", "Value", "", { hint }),
    );
  }
  const names = Object.entries(DIMENSIONS).map(([name, { label }]) => [name, label]);
  const action = ({ dimension, value = "" }) => navigateTo(buildUrlWithParams({ [dimension]: value }));
  showValueField("agent");
  openFormDialog(
    { title: "Add a filter", submit: "Apply", action, kind: "modal" },
    renderSelectField("dimension", "Field", "agent", names, {
      onchange: (event) => showValueField(event.target.value),
    }),
    valueContainer,
  );
}

/** Renders the empty state of a report that has no calls. */
export function renderNoCalls() {
  const cleared = {
    ...Object.fromEntries(Object.keys(getDimensionFilters()).map((name) => [name, null])),
    period: "all",
  };
  if (getPeriod() !== "all" || Object.keys(getDimensionFilters()).length) {
    const hint = "Widen the period or remove a filter. New calls appear within seconds.";
    return renderEmptyState("No calls match", hint, renderButtonLink(buildUrlWithParams(cleared), "Show all calls"));
  }
  const hint = "Send one from the Playground, or point a program here with a snippet from the Developer page.";
  return renderEmptyState("No calls yet", hint, renderButtonLink(buildPageUrl("playground"), "Open the Playground"));
}
