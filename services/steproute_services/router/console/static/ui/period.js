// The time range of a report.

import { h } from "../lib/dom.js";
import { analytics } from "../lib/rpc.js";
import { session } from "../lib/session.js";
import { buildUrlWithParams, getUrlParams, navigateTo } from "../lib/url.js";
import { renderButton } from "./blocks.js";
import { createFieldError, renderSelect, renderTextField } from "./fields.js";
import { openFormDialog } from "./form.js";

const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;
const PERIODS = {
  "1h": { label: "Last hour", span: HOUR_MS },
  "24h": { label: "Last 24 hours", span: DAY_MS },
  "7d": { label: "Last 7 days", span: 7 * DAY_MS },
  "30d": { label: "Last 30 days", span: 30 * DAY_MS },
  all: { label: "All time" },
  dates: { label: "Between dates" },
};

const defaultPeriods = new Map();

/** Caches the workspace's default period: `7d`, or `all` if no call is older, so charts start at the first call. */
async function loadDefaultPeriod() {
  const { workspace } = session;
  if (defaultPeriods.has(workspace)) return;
  const olderCallsRequest = { filter: { end_time: new Date(Date.now() - PERIODS["7d"].span) }, page_size: 1 };
  const response = await analytics.ListCalls(olderCallsRequest).catch(() => null);
  if (response) defaultPeriods.set(workspace, response.calls.length ? "7d" : "all");
}

export function getPeriod() {
  const requestedPeriod = getUrlParams().get("period");
  return Object.hasOwn(PERIODS, requestedPeriod) ? requestedPeriod : (defaultPeriods.get(session.workspace) ?? "7d");
}

const parseUtcDate = (date) => Date.parse(`${date}T00:00:00Z`);

/** Returns the start and end of a `Filter`. An absent bound is an invalid date, which JSON encodes as null. */
export async function getTimeBounds() {
  await loadDefaultPeriod();
  if (getPeriod() !== "dates") return { start_time: new Date(Date.now() - PERIODS[getPeriod()].span) };
  return {
    start_time: new Date(parseUtcDate(getUrlParams().get("from"))),
    end_time: new Date(parseUtcDate(getUrlParams().get("to")) + DAY_MS),
  };
}

export function renderPeriodControls() {
  function onchange({ target }) {
    if (target.value !== "dates") return navigateTo(buildUrlWithParams({ period: target.value, from: null, to: null }));
    target.value = getPeriod();
    openDateRangeDialog();
  }
  const choices = Object.entries(PERIODS).map(([value, { label }]) => [value, label]);
  const getDateParam = (name, fallback) =>
    Number.isNaN(parseUtcDate(getUrlParams().get(name))) ? fallback : getUrlParams().get(name);
  return [
    h("label.filter", h("span", "Period"), renderSelect(choices, getPeriod(), { onchange, "aria-label": "Period" })),
    getPeriod() === "dates" &&
      renderButton(`${getDateParam("from", "The start")} to ${getDateParam("to", "now")}, UTC`, openDateRangeDialog),
  ];
}

function openDateRangeDialog() {
  function action({ from, to }) {
    if (!from) throw createFieldError("from", "choose a date");
    if (!to || to < from) throw createFieldError("to", "choose a date that is not before the first day");
    navigateTo(buildUrlWithParams({ period: "dates", from, to }));
  }
  const today = new Date().toISOString().slice(0, 10);
  openFormDialog(
    { title: "Between dates", submit: "Apply", kind: "modal", action },
    renderTextField("from", "First day", getUrlParams().get("from") ?? `${today.slice(0, 8)}01`, {
      type: "date",
      max: "9999-12-31",
    }),
    renderTextField("to", "Last day", getUrlParams().get("to") ?? today, {
      type: "date",
      max: "9999-12-31",
      hint: "Both are included. Days start in UTC.",
    }),
  );
}
