// node-redis at its default settings.
const assert = require("node:assert/strict");
const { test } = require("node:test");
const { createClient, WatchError } = require("redis");
const { assertReads, upTo, url } = require("./shared");

async function connect(t) {
  const client = await createClient({ url }).connect();
  t.after(() => client.destroy());
  return client;
}

test("every type reads back as written", async (t) => {
  const redis = await connect(t);
  await redis.set("string", "Zürich");
  await redis.hSet("hash", { a: "1" });
  await redis.rPush("list", ["1", "2"]);
  await redis.sAdd("set", "1");
  await redis.zAdd("zset", { score: 1.5, value: "a" });
  await assertReads(() => redis.mGet(["string", "missing"]), ["Zürich", null]);
  await assertReads(async () => ({ ...(await redis.hGetAll("hash")) }), { a: "1" });
  await assertReads(() => redis.lRange("list", 0, -1), ["1", "2"]);
  await assertReads(() => redis.sMembers("set"), ["1"]);
  await assertReads(() => redis.zRangeWithScores("zset", 0, -1), [{ score: 1.5, value: "a" }]);
});

test("concurrent calls on the one connection keep their order", async (t) => {
  const redis = await connect(t);
  await assertReads(() => redis.get("n"), null);
  const replies = await Promise.all(upTo(500).flatMap(() => [redis.incr("n"), redis.get("n")]));
  assert.deepEqual(replies, upTo(500).flatMap((n) => [n, String(n)]));
});

test("a transaction commits unless a watched key changed", async (t) => {
  const [redis, other] = [await connect(t), await connect(t)];
  assert.deepEqual(await redis.multi().set("balance", "1").incr("balance").exec(), ["OK", 2]);
  await redis.watch("balance");
  await other.set("balance", "5");
  await assert.rejects(redis.multi().set("balance", "0").exec(), WatchError);
  assert.equal(await redis.get("balance"), "5");
});

test("a subscribed client gets messages and can still read", async (t) => {
  const [subscriber, publisher] = [await connect(t), await connect(t)];
  let deliver;
  const message = new Promise((resolve) => (deliver = resolve));
  await subscriber.subscribe("news", deliver);
  await assertReads(() => subscriber.get("story"), null);
  await publisher.set("story", "text");
  await publisher.publish("news", "story");
  assert.equal(await subscriber.get(await message), "text");
});

test("a blocking pop gets a later push", async (t) => {
  const [worker, producer] = [await connect(t), await connect(t)];
  const popped = worker.blPop("queue", 0);
  await producer.rPush("queue", "job");
  assert.deepEqual(await popped, { key: "queue", element: "job" });
});
