// Numbers as people read them. Whatever is not known is a dash.

const UNKNOWN = "–";
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @type {(value: number, units: string[], step: number) => string} */
function scaled(value, [unit, ...larger], step) {
  if (!Number.isFinite(value)) return UNKNOWN;
  if (value >= 999.5 && larger.length) return scaled(value / step, larger, step);
  return `${Number(value.toPrecision(value < 1 ? 2 : 3))} ${unit}`;
}

/** @param {number} value */
export function count(value) {
  if (!Number.isFinite(value)) return UNKNOWN;
  return compact.format(value < 10 ? Math.round(value * 10) / 10 : Math.round(value));
}

/**
 * Rounded down, so that 100% means all.
 * @param {number} share
 */
export const percent = (share) => (Number.isFinite(share) ? `${Math.floor(share * 1000 + 1e-6) / 10}%` : UNKNOWN);

/** @param {number} value */
export const bytes = (value) => scaled(value, ["B", "KiB", "MiB", "GiB", "TiB"], 1024);

/** @param {number} seconds */
export const latency = (seconds) => scaled(seconds * 1e6, ["µs", "ms", "s"], 1000);

/** @param {number} metres */
export const distance = (metres) => scaled(metres, ["m", "km"], 1000);

/** @param {number} seconds */
export function duration(seconds) {
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min` : `${seconds} s`;
}

/**
 * The first of `steps` times a power of ten that is at least `value`.
 * @param {number} value
 */
export function roundUp(value, steps = [1, 2, 5, 10]) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * (steps.find((step) => step * power >= value) ?? 10);
}
