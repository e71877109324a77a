// A cache-aside app on ioredis, in which each server's requests share one connection.
//
// Arguments: the key's TTL, a recomputation's length and the run's length in seconds, then a URL
// for each server of the app. Prints when each recomputation began and ended.
const assert = require("node:assert/strict");
const { setTimeout: sleep } = require("node:timers/promises");
const Redis = require("ioredis");

const REQUESTS_PER_SERVER = 8;
const PAUSE_MS = 20;
const PAGE = "page";

const [ttl, recomputation, duration] = process.argv.slice(2, 5).map(Number);
const clients = process.argv.slice(5).map((url) => new Redis(url));
const now = () => performance.now() / 1000;

async function fetchPage(client, compute) {
  let page = await client.get("cache:page");
  if (page === null) {
    page = await compute();
    await client.set("cache:page", page, "EX", ttl);
  }
  return page;
}

async function recompute() {
  const began = now();
  await sleep(recomputation * 1000);
  console.log(`${began} ${now()}`);
  return PAGE;
}

async function serve(client, end) {
  while (now() < end) {
    assert.equal(await fetchPage(client, recompute), PAGE);
    await sleep(PAUSE_MS);
  }
}

async function main() {
  await fetchPage(clients[0], () => PAGE);
  const end = now() + duration;
  const requests = clients.flatMap((client) => Array(REQUESTS_PER_SERVER).fill(client));
  await Promise.all(requests.map((client) => serve(client, end)));
  clients.forEach((client) => client.disconnect());
}

main();
