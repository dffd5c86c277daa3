// Formatters for numbers, times and enum values.

import { HYPHENATED_ENUMS } from "./enums.js";

export const EMPTY_VALUE = "—";

export const formatCount = (value) => BigInt(value).toLocaleString("en-US");

export const formatCompactNumber = (value) =>
  Number(value).toLocaleString("en-US", { notation: "compact", maximumFractionDigits: 1 });

export const formatPlural = (value, singular, plural = `${singular}s`) =>
  `${formatCount(value)} ${Number(value) === 1 ? singular : plural}`;

export const formatPercent = (share) => share.toLocaleString("en-US", { style: "percent", maximumFractionDigits: 1 });

export const computeShare = (part, total) => (Number(total) ? Number(part) / Number(total) : 0);

export function formatDuration(milliseconds) {
  const value = Number(milliseconds);
  if (value < 999.5) return `${value < 10 ? +value.toFixed(1) : Math.round(value)} ms`;
  if (value < 60_000) return `${+(value / 1000).toFixed(value < 10_000 ? 2 : 1)} s`;
  const [unitMs, unit] =
    value < 3_600_000 ? [60_000, "min"] : value < 86_400_000 ? [3_600_000, "h"] : [86_400_000, "d"];
  return `${+(value / unitMs).toFixed(1)} ${unit}`;
}

const TIMESTAMP_FORMAT = {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
};
export const formatTimestamp = (time) => new Date(time).toLocaleString("en-US", TIMESTAMP_FORMAT);

/** Returns an enum value's name in HTTP, YAML and SQL (`TIER_SIMPLE` gives `simple`), or `""` if it is unspecified. */
export function formatEnumValue(value, enumName) {
  const name = value.slice(enumName.length + 1).toLowerCase();
  if (name === "unspecified") return "";
  return HYPHENATED_ENUMS.includes(enumName) ? name.replaceAll("_", "-") : name;
}

export const formatWeights = ({ cost, latency, quality }) =>
  [cost, latency, quality].map((weight) => +weight.toFixed(4)).join(" / ");

export const toSentenceCase = (text) => text.charAt(0).toUpperCase() + text.slice(1);
