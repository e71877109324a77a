// ioredis's cluster client at its default settings.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const { test } = require("node:test");
const { Cluster } = require("ioredis");
const { assertReads, upTo, url } = require("./shared");

async function connect(t) {
  const client = new Cluster([url]);
  t.after(() => client.disconnect());
  await once(client, "ready");
  return client;
}

test("the sidecar is the only node, and has every key", async (t) => {
  const redis = await connect(t);
  assert.deepEqual(redis.nodes().map((node) => String(node.options.port)), [new URL(url).port]);
  await Promise.all(upTo(30).map((n) => redis.set(`number${n}`, n)));
  for (const n of upTo(30)) await assertReads(() => redis.get(`number${n}`), String(n));
});

test("a transaction keeps to one slot", async (t) => {
  const redis = await connect(t);
  const results = await redis.multi().incr("{b}x").incr("{b}y").exec();
  assert.deepEqual(results, [[null, 1], [null, 1]]);
});

test("a subscriber gets its message", async (t) => {
  const [subscriber, publisher] = [await connect(t), await connect(t)];
  await subscriber.subscribe("news");
  const message = once(subscriber, "message");
  await publisher.publish("news", "hello");
  assert.deepEqual(await message, ["news", "hello"]);
});
