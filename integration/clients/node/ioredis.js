// ioredis at its default settings.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const { test } = require("node:test");
const Redis = require("ioredis");
const { assertReads, upTo, url } = require("./shared");

function connect(t) {
  const client = new Redis(url);
  t.after(() => client.disconnect());
  return client;
}

test("binary values, hashes and scores read back as written", async (t) => {
  const redis = connect(t);
  const bytes = Buffer.from([0, 13, 10, 255]);
  await redis.pipeline().set("bytes", bytes).hset("hash", "a", 1).zadd("zset", 1.5, "a").exec();
  await assertReads(() => redis.getBuffer("bytes"), bytes);
  await assertReads(() => redis.hgetall("hash"), { a: "1" });
  await assertReads(() => redis.zscore("zset", "a"), "1.5");
});

test("a pipeline reports each command's own result", async (t) => {
  const redis = connect(t);
  await assertReads(() => redis.get("key"), null);
  const [set, wrong, get] = await redis.pipeline().set("key", "v").llen("key").get("key").exec();
  assert.deepEqual([set, get], [[null, "OK"], [null, "v"]]);
  assert.match(wrong[0].message, /^WRONGTYPE/);
});

test("a transaction is aborted when a watched key changes", async (t) => {
  const [redis, other] = [connect(t), connect(t)];
  await redis.watch("balance");
  await other.set("balance", 5);
  assert.equal(await redis.multi().set("balance", 0).exec(), null);
  assert.deepEqual(await redis.multi().incr("balance").exec(), [[null, 6]]);
});

test("a script's write is read back at once", async (t) => {
  const redis = connect(t);
  redis.defineCommand("bump", { numberOfKeys: 1, lua: "return redis.call('INCR', KEYS[1])" });
  for (const n of upTo(3)) {
    assert.equal(await redis.bump("n"), n);
    await assertReads(() => redis.get("n"), String(n));
  }
});

test("a pattern subscriber gets its message", async (t) => {
  const [subscriber, publisher] = [connect(t), connect(t)];
  await subscriber.psubscribe("news.*");
  const message = once(subscriber, "pmessage");
  assert.equal(await publisher.publish("news.art", "hello"), 1);
  assert.deepEqual(await message, ["news.*", "news.art", "hello"]);
});

test("a client that reconnects is back in its database", async (t) => {
  const redis = connect(t);
  await redis.select(2);
  await redis.set("where", "two");
  redis.disconnect(true);
  await once(redis, "ready");
  await assertReads(() => redis.get("where"), "two");
  await assertReads(() => connect(t).get("where"), null);
});
