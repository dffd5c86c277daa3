// Formats and parses nano-dollar amounts, which RPCs send as strings. Arithmetic uses BigInt, so it is exact.

const NANO_USD_PER_USD = 1_000_000_000n;

function splitSign(nanoUsd) {
  const amount = BigInt(nanoUsd);
  return amount < 0n ? ["-", -amount] : ["", amount];
}

/** Formats `nanoUsd` without rounding or separators, as in the configuration: `1234.500000001`. */
export function formatDecimalUsd(nanoUsd) {
  const [sign, amount] = splitSign(nanoUsd);
  const fraction = (amount % NANO_USD_PER_USD).toString().padStart(9, "0").replace(/0+$/, "");
  return `${sign}${amount / NANO_USD_PER_USD}${fraction && "."}${fraction}`;
}

/** Formats `nanoUsd` without rounding, for display: `$1,234.500000001`. */
export function formatExactUsd(nanoUsd) {
  const [sign, amount] = splitSign(nanoUsd);
  const fraction = formatDecimalUsd(amount).split(".")[1] ?? "";
  return `${sign && "−"}$${(amount / NANO_USD_PER_USD).toLocaleString("en-US")}.${fraction.padEnd(2, "0")}`;
}

/** Formats `nanoUsd` rounded to the cent, or to three significant digits below one dollar. */
export function formatRoundedUsd(nanoUsd) {
  const [sign, amount] = splitSign(nanoUsd);
  const unit = 10n ** BigInt(Math.min(Math.max(amount.toString().length - 3, 0), 7));
  return formatExactUsd(((amount + unit / 2n) / unit) * unit * (sign ? -1n : 1n));
}

/** Like `formatRoundedUsd`, for a floating-point `nanoUsd` such as an estimate or an axis tick. */
export const formatFloatUsd = (nanoUsd) => formatRoundedUsd(BigInt(Math.round(nanoUsd)));

/** Parses a dollar amount into a string of nano-dollars. Returns `null` if `text` is not an amount. */
export function parseUsd(text) {
  const [, integerPart, fraction = ""] = text.match(/^\$?(?=\.?\d)(\d{0,9})(?:\.(\d{0,9}))?$/) ?? [];
  return integerPart === undefined ? null : BigInt(integerPart + fraction.padEnd(9, "0")).toString();
}
