"""redis-py in front of a cluster, with its cluster client and without."""

import os
import unittest

import redis

KEYS = [f"key{n}" for n in range(30)]


class Plain(unittest.TestCase):
    client_class = redis.Redis

    def setUp(self):
        self.redis = self.client_class.from_url(os.environ["REDIS_URL"], decode_responses=True)
        self.addCleanup(self.redis.close)
        self.redis.flushall()

    def test_a_pipeline_spans_the_nodes(self):
        pipeline = self.redis.pipeline(transaction=False)
        for key in KEYS:
            pipeline.set(key, key).get(key)
        self.assertEqual(pipeline.execute()[1::2], KEYS)
        for _ in range(5):
            self.assertEqual([self.redis.get(key) for key in KEYS], KEYS)
        self.assertEqual(set(self.redis.scan_iter(count=7)), set(KEYS))
        self.assertEqual(self.redis.delete(*KEYS), len(KEYS))

    def test_a_lock_runs_its_scripts_on_each_node(self):
        for key in KEYS:
            with self.redis.lock(key, timeout=5):
                self.assertFalse(self.redis.lock(key).acquire(blocking=False))
        self.assertEqual(self.redis.exists(*KEYS), 0)

    def test_a_transaction_keeps_to_one_slot(self):
        pipeline = self.redis.pipeline(transaction=True)
        self.assertEqual(pipeline.incr("{a}x").incr("{a}y").execute(), [1, 1])


class Clustered(Plain):
    client_class = redis.RedisCluster

    def test_the_sidecar_is_the_only_node(self):
        (node,) = self.redis.get_nodes()
        self.assertIn(node.name, os.environ["REDIS_URL"])


if __name__ == "__main__":
    unittest.main()
