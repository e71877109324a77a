"""redis-py at its default settings."""

import os
import unittest
from concurrent.futures import ThreadPoolExecutor

import redis


class RedisPy(unittest.TestCase):
    def connect(self, **options):
        client = redis.Redis.from_url(os.environ["REDIS_URL"], **options)
        self.addCleanup(client.close)
        return client

    def setUp(self):
        self.redis = self.connect()
        self.redis.flushall()

    def assert_reads(self, read, expected):
        """Reads often enough for the last answers to come from L1."""
        for _ in range(5):
            self.assertEqual(read(), expected)

    def test_every_type_reads_back_as_written(self):
        r = self.redis
        r.set("string", b"\x00\r\n\xff")
        r.hset("hash", mapping={"a": 1, "b": 2})
        r.rpush("list", 1, 2)
        r.sadd("set", 1, 2)
        r.zadd("zset", {"a": 1.5, "b": 2})
        self.assert_reads(lambda: r.mget("string", "missing"), [b"\x00\r\n\xff", None])
        self.assert_reads(lambda: r.hgetall("hash"), {b"a": b"1", b"b": b"2"})
        self.assert_reads(lambda: r.lrange("list", 0, -1), [b"1", b"2"])
        self.assert_reads(lambda: set(r.smembers("set")), {b"1", b"2"})
        self.assert_reads(
            lambda: dict(r.zrange("zset", 0, -1, withscores=True)), {b"a": 1.5, b"b": 2}
        )

    def test_a_pipeline_reads_its_own_writes(self):
        for transaction in (True, False):
            self.redis.set("n", 1)
            self.assert_reads(lambda: self.redis.get("n"), b"1")
            pipeline = self.redis.pipeline(transaction=transaction)
            self.assertEqual(pipeline.get("n").incr("n").get("n").execute(), [b"1", 2, b"2"])

    def test_watch_detects_a_conflict(self):
        with self.redis.pipeline() as pipeline:
            pipeline.watch("balance")
            self.redis.set("balance", 5)
            pipeline.multi()
            pipeline.set("balance", 0)
            self.assertRaises(redis.WatchError, pipeline.execute)
        self.assertEqual(self.redis.get("balance"), b"5")

    def test_no_increment_under_a_lock_is_lost(self):
        def increment(_):
            with self.redis.lock("lock", timeout=30, sleep=0.001):
                self.redis.set("count", int(self.redis.get("count") or 0) + 1)

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(increment, range(100)))
        self.assertEqual(self.redis.get("count"), b"100")

    def test_a_script_is_loaded_again_after_a_flush(self):
        add = self.redis.register_script("return redis.call('INCRBY', KEYS[1], ARGV[1])")
        self.assertEqual(add(keys=["n"], args=[2]), 2)
        self.redis.script_flush()
        self.assertEqual(add(keys=["n"], args=[3]), 5)

    def test_a_subscriber_gets_its_message(self):
        with self.redis.pubsub() as pubsub:
            pubsub.subscribe("news")
            self.assertEqual(pubsub.get_message(timeout=30)["type"], "subscribe")
            self.assertEqual(self.redis.publish("news", "hello"), 1)
            self.assertEqual(pubsub.get_message(timeout=30)["data"], b"hello")

    def test_a_blocking_pop_gets_a_later_push(self):
        with ThreadPoolExecutor(1) as threads:
            popped = threads.submit(self.redis.blpop, "queue")
            self.redis.rpush("queue", "job")
            self.assertEqual(list(popped.result()), [b"queue", b"job"])

    def test_databases_are_separate(self):
        other = self.connect(db=1)
        self.redis.set("key", "zero")
        other.set("key", "one")
        self.assert_reads(lambda: (self.redis.get("key"), other.get("key")), (b"zero", b"one"))

    def test_an_error_raises_and_the_connection_goes_on(self):
        self.redis.set("key", "text")
        self.assertRaisesRegex(redis.ResponseError, "WRONGTYPE", self.redis.hgetall, "key")
        self.assertEqual(list(self.redis.scan_iter()), [b"key"])


if __name__ == "__main__":
    unittest.main()
