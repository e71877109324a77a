"""Celery at its default settings, with Redis as both broker and result store."""

import os
import unittest

from celery import Celery, chain, chord
from celery.contrib.testing.worker import start_worker

PATIENCE = 30

app = Celery("tasks", broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])


@app.task
def add(a, b):
    return a + b


@app.task
def total(numbers):
    return sum(numbers)


@app.task
def divide(a, b):
    return a / b


@app.task(bind=True)
def succeed_on_retry(self):
    if self.request.retries == 0:
        raise self.retry(countdown=0)
    return self.request.retries


class CeleryTasks(unittest.TestCase):
    def test_a_polled_result_changes_from_pending_to_success(self):
        result = app.AsyncResult("polled")
        for _ in range(5):
            self.assertEqual(result.state, "PENDING")
        self.assertEqual(add.apply_async((1, 2), task_id="polled").get(PATIENCE), 3)
        self.assertEqual(result.state, "SUCCESS")

    def test_a_chain_passes_results_on(self):
        self.assertEqual(chain(add.s(1, 2), add.s(3), add.s(4))().get(PATIENCE), 10)

    def test_a_chord_joins_every_result(self):
        self.assertEqual(chord(add.s(n, n) for n in range(20))(total.s()).get(PATIENCE), 380)

    def test_a_failure_reaches_the_caller(self):
        self.assertRaises(ZeroDivisionError, divide.delay(1, 0).get, PATIENCE)

    def test_a_task_is_retried(self):
        self.assertEqual(succeed_on_retry.delay().get(PATIENCE), 1)

    def test_the_worker_answers_a_broadcast(self):
        [answer] = app.control.ping(timeout=PATIENCE, limit=1)
        self.assertEqual(list(answer.values()), [{"ok": "pong"}])


if __name__ == "__main__":
    with start_worker(app, perform_ping_check=False, shutdown_timeout=PATIENCE):
        passed = unittest.main(exit=False).result.wasSuccessful()
    raise SystemExit(not passed)
