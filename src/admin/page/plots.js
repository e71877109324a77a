// The four plots over time. Each headline is the latest second, or the one under the pointer.

import { byId, figure, html, label, show, svg, widthOf } from "./dom.js";
import { count, latency, percent, roundUp } from "./format.js";

/**
 * @typedef {object} Series
 * @property {string} tone
 * @property {(point: Point) => number} value NaN where there is none.
 * @property {(point: Point) => number} [base] The area from there up to the value is shaded.
 *
 * @typedef {object} Scale
 * @property {number[]} ticks
 * @property {(value: number) => number} place From 0 at the bottom to 1 at the top.
 *
 * @typedef {object} Plot
 * @property {Series[]} series
 * @property {(values: number[]) => Scale} scale
 * @property {(value: number) => string} format
 * @property {(point: Point) => [value: string, caption: string]} headline
 * @property {(point: Point) => [tone: string, text: string][]} legend
 */

const [HEIGHT, LEFT, TOP, BOTTOM] = [128, 44, 6, 18];

/** @param {Point} p */
const spared = (p) => p.hits + p.coalesced;
/** @param {Point} p */
const reads = (p) => spared(p) + p.misses;
/** @param {Point} p */
const all = (p) => reads(p) + p.forwarded;
const zero = () => 0;

/** @type {(top: number) => Scale} */
const linear = (top) => ({ ticks: [0, top / 2, top], place: (value) => value / top });

/** @type {Plot["scale"]} */
function logarithmic(values) {
  const low = Math.floor(Math.log10(Math.max(1e-7, Math.min(1e-5, ...values))));
  const high = Math.ceil(Math.log10(Math.max(1e-3, ...values)));
  const powers = Array.from({ length: high - low + 1 }, (_, step) => high - step);
  const ticks = powers.filter((_, step) => powers.length < 7 || step % 2 === 0).map((power) => 10 ** power);
  return { ticks, place: (value) => Math.max(0, Math.log10(value) - low) / (high - low) };
}

/** @type {(kind: "at_once" | "waited", rank: number) => (point: Point) => number} */
const percentile = (kind, rank) => (point) => point[kind]?.[rank] ?? NaN;

/** @type {Record<string, Plot>} */
const PLOTS = {
  traffic: {
    series: [
      { tone: "redis", value: all, base: spared },
      { tone: "l1", value: spared, base: zero },
    ],
    scale: (values) => linear(roundUp(Math.max(10, ...values), [1, 1.5, 2, 3, 4, 6, 8, 10])),
    format: count,
    headline: (p) => [count(all(p)), "requests/s"],
    legend: (p) => [
      ["l1", `Answered here ${count(spared(p))}`],
      ["redis", `By Redis ${count(all(p) - spared(p))}`],
    ],
  },
  hit_ratio: {
    series: [{ tone: "l1", value: (p) => p.hits / reads(p), base: zero }],
    scale: () => linear(1),
    format: percent,
    headline: (p) => [percent(p.hits / reads(p)), "of cacheable reads"],
    legend: (p) => [
      ["l1", `Hits ${count(p.hits)}/s`],
      ["other", `Misses ${count(reads(p) - p.hits)}/s`],
    ],
  },
  latency: {
    series: [
      { tone: "redis faint", value: percentile("waited", 1) },
      { tone: "l1 faint", value: percentile("at_once", 1) },
      { tone: "redis", value: percentile("waited", 0) },
      { tone: "l1", value: percentile("at_once", 0) },
    ],
    scale: logarithmic,
    format: latency,
    headline: (p) =>
      p.at_once
        ? [latency(p.at_once[0]), `here · Redis ${latency(percentile("waited", 0)(p))}`]
        : [latency(percentile("waited", 0)(p)), "by Redis"],
    legend: (p) => [
      ["l1", `p99 here ${latency(percentile("at_once", 1)(p))}`],
      ["redis", `p99 by Redis ${latency(percentile("waited", 1)(p))}`],
    ],
  },
  saved: {
    series: [{ tone: "l1", value: (p) => spared(p) / all(p), base: zero }],
    scale: () => linear(1),
    format: percent,
    headline: (p) => [percent(spared(p) / all(p)), "of all requests"],
    legend: (p) => [
      ["l1", `Saved ${count(spared(p))}/s`],
      ["other", `Coalesced ${count(p.coalesced)}/s`],
    ],
  },
};

/**
 * The stretches of `points` that have a value.
 * @type {(points: Point[], series: Series) => Point[][]}
 */
function stretches(points, { value }) {
  /** @type {Point[][]} */
  const found = [[]];
  for (const point of points) {
    if (Number.isFinite(value(point))) found[found.length - 1].push(point);
    else found.push([]);
  }
  return found.filter((stretch) => stretch.length);
}

/**
 * @param {Plot} plot
 * @param {{ points: Point[], seconds: number, width: number, chosen: Point | undefined }} view
 */
function draw(plot, { points, seconds, width, chosen }) {
  const scale = plot.scale(plot.series.flatMap(({ value }) => points.map(value)).filter(Number.isFinite));
  const end = points.at(-1)?.time ?? 0;
  /** @param {Point} point */
  const x = (point) => width - 1 - ((end - point.time) / 1000 / seconds) * (width - 1 - LEFT);
  /** @param {number} value */
  const y = (value) => TOP + (1 - scale.place(value)) * (HEIGHT - TOP - BOTTOM);
  /** @type {(stretch: Point[], value: Series["value"]) => string} */
  const trace = (stretch, value) => stretch.map((p) => `${x(p).toFixed(1)},${y(value(p)).toFixed(1)}`).join("L");

  const picture = svg("svg", { width: "100%", height: HEIGHT, role: "img", "aria-label": "Recent seconds" });
  for (const tick of scale.ticks) {
    const level = Math.round(y(tick)) + 0.5;
    picture.append(svg("line", { class: "grid", x1: LEFT, x2: width, y1: level, y2: level }));
    picture.append(label(LEFT - 6, level + 3.5, "end", plot.format(tick)));
  }
  picture.append(label(LEFT, HEIGHT - 3, "start", `${seconds / 60} min ago`), label(width, HEIGHT - 3, "end", "now"));
  for (const series of plot.series) {
    const { tone, value, base } = series;
    const parts = stretches(points, series);
    if (base) {
      const d = parts.map((part) => `M${trace(part, value)}L${trace(part.toReversed(), base)}Z`).join("");
      picture.append(svg("path", { class: `area ${tone}`, d }));
    }
    picture.append(svg("path", { class: `line ${tone}`, d: parts.map((part) => `M${trace(part, value)}h0`).join("") }));
  }
  if (chosen) picture.append(svg("line", { class: "cursor", x1: x(chosen), x2: x(chosen), y1: TOP, y2: HEIGHT - BOTTOM }));
  return picture;
}

/**
 * How far back the pointer is, as a share of the plots' width.
 * @type {number | null}
 */
let pointer = null;

/** @param {() => void} redraw */
export function followPointer(redraw) {
  for (const element of Object.keys(PLOTS).map(byId)) {
    element.addEventListener("pointermove", (event) => {
      const { right, width } = element.getBoundingClientRect();
      pointer = (right - event.clientX) / (width - LEFT);
      redraw();
    });
    element.addEventListener("pointerleave", () => {
      pointer = null;
      redraw();
    });
  }
}

/** @type {(history: Point[], seconds: number) => void} */
export function showPlots(history, seconds) {
  const latest = history.at(-1) ?? { time: 0, hits: 0, coalesced: 0, misses: 0, forwarded: 0, at_once: null, waited: null };
  const points = history.filter((point) => latest.time - point.time <= seconds * 1000 + 100);
  const from = pointer === null ? Infinity : latest.time - pointer * seconds * 1000 - 500;
  const chosen = points.find((point) => point.time >= from);
  for (const [id, plot] of Object.entries(PLOTS)) {
    const element = byId(id);
    const legend = plot.legend(chosen ?? latest).map(([tone, text]) => html("span", tone, text));
    show(element, [
      figure(...plot.headline(chosen ?? latest)),
      draw(plot, { points, seconds, width: widthOf(element), chosen }),
      html("p", "legend", ...legend),
    ]);
  }
}
