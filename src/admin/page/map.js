// Geohash cells on a grid of latitude and longitude. Cells too small to see are merged.

import { byId, empty, html, label, show, svg, widthOf } from "./dom.js";
import { count, distance, roundUp } from "./format.js";

/** @typedef {{ name: string, rate: number, west: number, east: number, south: number, north: number }} Cell */

const ALPHABET = "0123456789bcdefghjkmnpqrstuvwxyz";
const HEIGHT = 312;
const METRES_PER_DEGREE = 111_195;
/** In pixels. */
const SMALLEST_CELL = 3;
/** The view leaves out this share of the searches, so that a stray one does not zoom it out. */
const OUTLYING = 0.03;

/** The geohash that was clicked on, whose surroundings are shown. */
let focus = "";

/** @type {(name: string, rate: number) => Cell} */
function decode(name, rate) {
  const bits = [...name].flatMap((letter) => [4, 3, 2, 1, 0].map((bit) => (ALPHABET.indexOf(letter) >> bit) & 1));
  const [lon, lat] = [[-180, 180], [-90, 90]];
  bits.forEach((bit, place) => {
    const range = place % 2 ? lat : lon;
    range[1 - bit] = (range[0] + range[1]) / 2;
  });
  return { name, rate, west: lon[0], east: lon[1], south: lat[0], north: lat[1] };
}

/** @type {(cells: Cell[], length: number) => Cell[]} */
function merged(cells, length) {
  /** @type {Map<string, number>} */
  const rates = new Map();
  for (const { name, rate } of cells) rates.set(name.slice(0, length), rate + (rates.get(name.slice(0, length)) ?? 0));
  return [...rates].map(([name, rate]) => decode(name, rate)).sort((a, b) => a.name.localeCompare(b.name));
}

/**
 * Where the bulk of the searches ends on one side.
 * @type {(cells: Cell[], side: "west" | "east" | "south" | "north", outward: number) => number}
 */
function edge(cells, side, outward) {
  let spare = (cells.reduce((sum, cell) => sum + cell.rate, 0) * OUTLYING) / 4;
  const fromOutside = cells.toSorted((a, b) => (b[side] - a[side]) * outward);
  return (fromOutside.find((cell) => (spare -= cell.rate) < 0) ?? cells[0])[side];
}

/**
 * An equirectangular view that fits the cells. It moves in steps, so that it mostly stands still.
 * @type {(cells: Cell[], width: number) => { lon: number, lat: number, perLon: number, perLat: number }}
 */
function frame(cells, width) {
  const [west, east] = [edge(cells, "west", -1), edge(cells, "east", 1)];
  const [south, north] = [edge(cells, "south", -1), edge(cells, "north", 1)];
  const squeeze = Math.max(0.2, Math.cos((Math.round((south + north) / 2) * Math.PI) / 180));
  const needed = Math.max(0.05, north - south, ((east - west) * squeeze * HEIGHT) / width);
  const degrees = roundUp(needed * 1.1, [1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10]);
  /** @param {number} value */
  const snap = (value) => (Math.round((value / degrees) * 16) * degrees) / 16;
  const perLat = HEIGHT / degrees;
  return { lon: snap((west + east) / 2), lat: snap((south + north) / 2), perLat, perLon: perLat * squeeze };
}

/**
 * Round degrees within `reach` of `centre`, each with its label.
 * @type {(centre: number, reach: number, limit: number, sides: string) => [number, string][]}
 */
function graticule(centre, reach, limit, sides) {
  const step = roundUp(reach / 2.5);
  const [first, last] = [Math.ceil((centre - reach * 0.85) / step), Math.floor((centre + reach * 0.78) / step)];
  const lines = Array.from({ length: last - first + 1 }, (_, index) => Number(((first + index) * step).toFixed(4)));
  return lines.filter((at) => Math.abs(at) <= limit).map((at) => [at, `${Math.abs(at)}°${at ? sides[Number(at < 0)] : ""}`]);
}

/** @type {(cells: Cell[], width: number) => Child[]} */
function draw(cells, width) {
  const view = frame(focus ? around(cells, decode(focus, 0)) : cells, width);
  /** @param {number} lon */
  const x = (lon) => width / 2 + (lon - view.lon) * view.perLon;
  /** @param {number} lat */
  const y = (lat) => HEIGHT / 2 - (lat - view.lat) * view.perLat;

  const finest = cells[0].name.length;
  let length = finest;
  while (length > 1 && (180 / 2 ** Math.floor((length * 5) / 2)) * view.perLat < SMALLEST_CELL) length -= 1;
  const shown = merged(cells, length).filter((c) => x(c.east) > 0 && x(c.west) < width && y(c.south) > 0 && y(c.north) < HEIGHT);
  const hottest = shown.reduce((most, cell) => (cell.rate > most.rate ? cell : most), decode("", 0));

  const picture = svg("svg", { width: "100%", height: HEIGHT, role: "img", "aria-label": "Searches by place" });
  for (const { name, rate, west, east, south, north } of shown) {
    const box = { x: x(west), y: y(north), width: x(east) - x(west) - 0.6, height: y(south) - y(north) - 0.6 };
    const look = { class: length < finest ? "cell zooms" : "cell", "fill-opacity": 0.08 + 0.92 * Math.sqrt(rate / hottest.rate) };
    picture.append(svg("rect", { ...box, ...look, rx: 1, "data-cell": name }, svg("title", {}, `${name}: ${count(rate)}/s`)));
  }
  for (const [lon, text] of graticule(view.lon, width / 2 / view.perLon, 180, "EW")) {
    picture.append(svg("line", { class: "grid", x1: x(lon), x2: x(lon), y2: HEIGHT }), label(x(lon) + 4, 13, "start", text));
  }
  for (const [lat, text] of graticule(view.lat, HEIGHT / 2 / view.perLat, 90, "NS")) {
    picture.append(svg("line", { class: "grid", y1: y(lat), y2: y(lat), x2: width }), label(5, y(lat) + 12, "start", text));
  }
  const metres = roundUp((40 / view.perLat) * METRES_PER_DEGREE);
  const bar = (metres / METRES_PER_DEGREE) * view.perLat;
  picture.append(svg("path", { class: "scale", d: `M${width - 12},${HEIGHT - 14}v4h${-bar}v-4` }));
  picture.append(label(width - 12 - bar / 2, HEIGHT - 15, "middle", distance(metres)));

  const summary = html("span", "", "Hottest ", html("code", "", hottest.name), ` at ${count(hottest.rate)}/s`);
  const ramp = html("span", "", "Fewer", html("i", "ramp"), "More");
  return [picture, html("p", "legend", summary, focus && html("button", "", "Zoom out"), ramp)];
}

/**
 * The cells in `centre` and its neighbours, or all if there are none by now.
 * @type {(cells: Cell[], centre: Cell) => Cell[]}
 */
function around(cells, { west, east, south, north }) {
  const near = cells.filter(
    (cell) => Math.abs(cell.west - (west + east) / 2) < (east - west) * 1.5 && Math.abs(cell.south - (south + north) / 2) < (north - south) * 1.5,
  );
  return near.length ? near : cells;
}

/** @param {() => void} redraw */
export function followClicks(redraw) {
  byId("cells").addEventListener("click", ({ target }) => {
    if (!(target instanceof Element && target.matches(".zooms, button"))) return;
    focus = target.getAttribute("data-cell") ?? "";
    redraw();
  });
}

/** @param {Status} status */
export function showMap({ cells, names }) {
  const element = byId("cells");
  const reason = names === "shown" ? "No GEOSEARCH or GEORADIUS from a position lately." : "Hidden.";
  show(element, cells.length ? draw(cells.map((cell) => decode(...cell)), widthOf(element)) : [empty(reason)]);
}
