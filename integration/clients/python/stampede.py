"""A cache-aside app whose threads all want one key, on redis-py or on Django's cache.

Arguments: the library, then the key's TTL, a recomputation's length and the run's length in
seconds, then a URL for each server of the app. Prints when each recomputation began and ended.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import redis
from django.conf import settings
from django.core.cache import caches

THREADS_PER_SERVER = 8
PAUSE = 0.02
PAGE = b"page"

library, urls = sys.argv[1], sys.argv[5:]
ttl, recomputation, duration = map(float, sys.argv[2:5])


def redis_py_app():
    clients = [redis.Redis.from_url(url) for url in urls]

    def fetch(server, compute):
        page = clients[server].get("cache:page")
        if page is None:
            page = compute()
            clients[server].set("cache:page", page, ex=int(ttl))
        return page

    return fetch


def django_app():
    shared = {"BACKEND": "django.core.cache.backends.redis.RedisCache", "KEY_PREFIX": "cache"}
    settings.configure(CACHES={str(n): {**shared, "LOCATION": url} for n, url in enumerate(urls)})
    return lambda server, compute: caches[str(server)].get_or_set("page", compute, int(ttl))


fetch = {"redis-py": redis_py_app, "django": django_app}[library]()
recomputations = []


def recompute():
    began = time.monotonic()
    time.sleep(recomputation)
    recomputations.append((began, time.monotonic()))
    return PAGE


def serve(server):
    while time.monotonic() < end:
        assert fetch(server, recompute) == PAGE
        time.sleep(PAUSE)


fetch(0, lambda: PAGE)
end = time.monotonic() + duration
servers = list(range(len(urls))) * THREADS_PER_SERVER
with ThreadPoolExecutor(len(servers)) as threads:
    list(threads.map(serve, servers))
for began, ended in recomputations:
    print(began, ended)
