"""Django's built-in Redis cache backend at its default settings."""

import os
import time
import unittest

from django.conf import settings
from django.core.cache import cache

BACKEND = "django.core.cache.backends.redis.RedisCache"
settings.configure(CACHES={"default": {"BACKEND": BACKEND, "LOCATION": os.environ["REDIS_URL"]}})

# Enough reads for the last ones to come from L1.
READS = range(5)


class DjangoCache(unittest.TestCase):
    def setUp(self):
        cache.clear()

    def test_get_or_set_computes_once(self):
        computed = []

        def compute():
            computed.append(True)
            return {"title": "Zürich", "tags": [1, 2]}

        for _ in READS:
            self.assertEqual(cache.get_or_set("page", compute)["title"], "Zürich")
        self.assertEqual(len(computed), 1)

    def test_add_replaces_a_miss_but_not_a_value(self):
        for _ in READS:
            self.assertIsNone(cache.get("added"))
        self.assertTrue(cache.add("added", "first"))
        self.assertFalse(cache.add("added", "second"))
        self.assertEqual(cache.get("added"), "first")

    def test_many_keys_are_set_read_and_deleted_together(self):
        cache.set_many({"a": 1, "b": [2]})
        for _ in READS:
            self.assertEqual(cache.get_many(["a", "b", "c"]), {"a": 1, "b": [2]})
        cache.set_many({"b": "two", "c": 3})
        cache.delete_many(["a"])
        self.assertEqual(cache.get_many(["a", "b", "c"]), {"b": "two", "c": 3})

    def test_a_counter_shows_each_increment(self):
        cache.set("visits", 0)
        for visits in range(1, 4):
            self.assertEqual(cache.incr("visits"), visits)
            for _ in READS:
                self.assertEqual(cache.get("visits"), visits)

    def test_a_value_is_gone_after_its_timeout(self):
        cache.set("brief", "value")
        self.assertTrue(cache.touch("brief", 1))
        for _ in READS:
            cache.get("brief")
        time.sleep(1.05)
        self.assertIsNone(cache.get("brief"))
        self.assertFalse(cache.has_key("brief"))

    def test_clear_removes_what_was_read_before(self):
        cache.set("cleared", "value")
        for _ in READS:
            self.assertEqual(cache.get("cleared"), "value")
        cache.clear()
        self.assertIsNone(cache.get("cleared"))


if __name__ == "__main__":
    unittest.main()
