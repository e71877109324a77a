// Asks for the status every second, and shows it.

import { byId, show } from "./dom.js";
import { count, duration } from "./format.js";
import { followClicks, showMap } from "./map.js";
import { PANELS } from "./panels.js";
import { followPointer, showPlots } from "./plots.js";

const REFRESH_MS = 1000;
const PATIENCE_MS = 5000;

/** @type {Status | null} */
let status = null;
let isLost = false;
let seconds = 60;
/** Kept in memory only, and sent only as a header, so that it reaches no history or log. */
let token = "";

/**
 * The worst thing that is true now.
 * @param {Status} status
 * @returns {[tone: string, text: string]}
 */
function verdict({ nodes, totals, is_draining }) {
  const down = nodes.filter((node) => node.breaker === "open").length;
  if (down) return ["bad", down < nodes.length ? `${down} of ${nodes.length} nodes unreachable` : "Redis is unreachable"];
  if (totals.audit_stale) return ["bad", "Stale hits found"];
  if (is_draining) return ["warn", "Draining"];
  if (nodes.some((node) => node.breaker !== "closed")) return ["warn", "Recovering"];
  if (totals.memory_pressure) return ["warn", "Redis is short of memory"];
  if (totals.cpu_step) return ["warn", "Short of CPU"];
  // Without credentials in the upstream URL, the first link is opened for the first client.
  return totals.shared_links ? ["good", "Healthy"] : ["muted", "No link to Redis yet"];
}

function render() {
  const [tone, text] = status && !isLost ? verdict(status) : ["bad", "Nearside is not answering"];
  byId("state").className = `badge ${tone}`;
  show(byId("state"), [text]);
  document.title = `${text} · Nearside`;
  document.body.classList.toggle("is-lost", isLost);
  if (!status) return;

  const { version, nodes, uptime_seconds, totals, consistency, names } = status;
  const upstream = nodes.length > 1 ? `cluster of ${nodes.length}` : nodes[0].address;
  const clients = `${count(totals.clients)} ${totals.clients === 1 ? "client" : "clients"}`;
  const about = [`v${version}`, upstream, `${consistency} reads`, clients, `up ${duration(uptime_seconds)}`];
  show(byId("about"), [about.filter(Boolean).join(" · ")]);
  for (const notice of ["need_token", "need_loopback"]) byId(notice).hidden = names !== notice;
  showPlots(status.history, seconds);
  for (const [id, panel] of Object.entries(PANELS)) show(byId(id), panel(status));
  showMap(status);
}

async function refresh() {
  /** @type {Record<string, string>} */
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  try {
    const response = await fetch("status.json", { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
    status = /** @type {Status} */ (await response.json());
    isLost = false;
    byId("wrong_token").hidden = !headers.Authorization;
  } catch {
    isLost = true;
  }
  render();
}

byId("need_token").addEventListener("submit", (event) => {
  event.preventDefault();
  token = /** @type {HTMLInputElement} */ (byId("token")).value.trim();
  refresh();
});

const spans = byId("spans").querySelectorAll("button");
for (const button of spans) {
  button.addEventListener("click", () => {
    seconds = Number(button.value);
    for (const other of spans) other.ariaPressed = String(other === button);
    render();
  });
}

addEventListener("resize", render);
followPointer(render);
followClicks(render);
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
