// The cards and tables, each a function from the status to its contents.

import { empty, figure, html } from "./dom.js";
import { bytes, count, percent } from "./format.js";

/** @type {(tone: string, text: string) => HTMLElement} */
const badge = (tone, text) => html("span", `badge ${tone}`, text);

/** @type {(tone: string, share: number) => HTMLElement} */
function meter(tone, share) {
  const filled = html("i");
  filled.style.width = `${Math.min(100, share * 100 || 0).toFixed(1)}%`;
  return html("div", `meter ${tone}`, filled);
}

/** @param {Record<string, string>} values */
const facts = (values) =>
  html("dl", "", ...Object.entries(values).map(([name, value]) => html("div", "", html("dt", "", name), html("dd", "", value))));

/** @param {string | null} name */
function keyName(name) {
  const element = name === null ? html("span", "muted", "hidden") : html("code", "", name);
  if (name) element.title = name;
  return element;
}

/**
 * The first `texts` columns are set left, and the numbers after them right.
 * @type {(headings: string[], rows: Child[][], texts?: number) => HTMLElement}
 */
function table(headings, rows, texts = 1) {
  /** @type {(tag: string, cells: Child[]) => HTMLElement} */
  const row = (tag, cells) => html("tr", "", ...cells.map((cell, column) => html(tag, column < texts ? "left" : "", cell)));
  return html("table", "", html("thead", "", row("th", headings)), html("tbody", "", ...rows.map((cells) => row("td", cells))));
}

/** @param {RedisNode} node */
const breaker = ({ breaker }) => badge({ closed: "good", "half-open": "warn", open: "bad" }[breaker], `Breaker ${breaker}`);

/** @param {RedisNode} node */
const fullness = (node) => (node.used_bytes ?? NaN) / (node.limit_bytes ?? NaN);

/** @param {RedisNode} node */
function memory(node) {
  if (node.used_bytes === null) return "memory not known";
  return node.limit_bytes ? `free of ${bytes(node.limit_bytes)}` : "used, no maxmemory";
}

/** @param {RedisNode} node */
const amount = ({ used_bytes, limit_bytes }) => bytes(limit_bytes ? Math.max(0, limit_bytes - (used_bytes ?? NaN)) : (used_bytes ?? NaN));

/** @param {Rule} rule */
const mode = (rule) => [rule.has_origin ? "origin" : rule.is_cache ? "cache keys" : "plain", ...(rule.l1 ? [] : ["no L1"])].join(", ");

/** The columns of the rules' table that are counters. */
const RULE_COUNTERS = {
  Leases: "leases_won",
  Waits: "lease_waits",
  Fills: "fills",
  Shed: "shed_fills",
  "Early refreshes": "early_refreshes",
  "Stale served": "stale_served",
  "Origin failures": "origin_failures",
};

/**
 * By the id of the element that each fills.
 * @type {Record<string, (status: Status) => Child[]>}
 */
export const PANELS = {
  l1: ({ totals }) => [
    figure(bytes(totals.l1_bytes), `of ${bytes(totals.l1_budget_bytes)}`),
    meter("l1", totals.l1_bytes / totals.l1_budget_bytes),
    facts({
      Keys: count(totals.l1_keys),
      "Geo members": count(totals.geo_members),
      Invalidations: count(totals.invalidations),
      Evictions: count(totals.evictions),
    }),
  ],

  redis({ nodes, totals }) {
    const [node] = nodes;
    /** @param {RedisNode} one */
    const row = (one) => [one.address ?? `Node ${one.id}`, `${amount(one)} ${one.limit_bytes ? "free" : "used"}`, breaker(one)];
    const levels = facts({
      "Memory pressure": percent(totals.memory_pressure / 100),
      "CPU step": `${totals.cpu_step} of 4`,
      Links: count(totals.shared_links + totals.pinned_links),
      "Breaker opens": count(totals.breaker_opens),
    });
    if (nodes.length > 1) return [levels, table(["Primary", "Memory", ""], nodes.map(row))];
    return [figure(amount(node), memory(node), breaker(node)), meter(node.levels.memory_pressure ? "warn" : "redis", fullness(node)), levels];
  },

  audit({ totals, audits_per_second }) {
    if (!audits_per_second && !totals.audit_checks) {
      const setting = html("code", "", "NEARSIDE_STATUS_AUDITS_PER_SECOND=10");
      return [figure("Off", ""), html("p", "note", "To recheck a sample of hits against Redis, set ", setting, ".")];
    }
    const verdict = totals.audit_stale ? badge("bad", "Stale hits") : totals.audit_checks > 0 && badge("good", "All fresh");
    return [
      figure(count(totals.audit_stale), "stale", verdict),
      html("p", "note", "Sampled hits are read again from Redis and compared."),
      facts({
        Checked: count(totals.audit_checks),
        "Overtaken by a write": count(totals.audit_undecided),
        "At most": `${audits_per_second}/s`,
      }),
    ];
  },

  advice({ advice }) {
    /** @param {Advice} one */
    const item = ({ kind, pattern, reason, fix }) =>
      html(
        "li",
        "",
        kind === "stampede" ? badge("warn", "Stampede") : badge("muted", "L1 cannot help"),
        keyName(pattern),
        html("p", "", `${reason} `, fix && html("code", "fix", fix)),
      );
    return [advice.length ? html("ul", "", ...advice.map(item)) : empty("No stampede seen, and no pattern that L1 cannot help.")];
  },

  hot_keys({ hot_keys }) {
    const most = Math.max(...hot_keys.map((key) => key.reads + key.writes));
    const rows = hot_keys.map(({ name, reads, hits, writes }) => [
      keyName(name),
      meter(hits > (reads + writes) / 2 ? "l1" : "redis", (reads + writes) / most),
      count(reads),
      count(writes),
      percent(Math.round((hits / reads) * 100) / 100),
    ]);
    return [rows.length ? table(["Key", "", "Reads", "Writes", "Hits"], rows) : empty("No traffic lately.")];
  },

  rules({ rules, rule_count }) {
    const rows = rules.map((rule) => [
      rule.name,
      keyName(rule.keys),
      mode(rule),
      count(rule.reads),
      count(rule.writes),
      percent(rule.hits / rule.reads),
      ...Object.values(RULE_COUNTERS).map((name) => count(rule.counters[name])),
    ]);
    const headings = ["Rule", "Keys", "Mode", "Reads/s", "Writes/s", "Hits", ...Object.keys(RULE_COUNTERS)];
    return [
      rows.length ? table(headings, rows, 3) : empty("There are no rules. L1 applies to every key, and none is a cache key."),
      rule_count > rows.length && html("p", "note", `The busiest ${rows.length} of ${rule_count} rules.`),
    ];
  },
};
