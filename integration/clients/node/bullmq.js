// BullMQ at its default settings.
const assert = require("node:assert/strict");
const { test } = require("node:test");
const { FlowProducer, Queue, QueueEvents, Worker } = require("bullmq");
const { upTo, url } = require("./shared");

const options = { connection: { url } };

/** Starts a queue with a worker, and returns it with a way to wait for a job's result. */
async function start(t, name, processor) {
  const queue = new Queue(name, options);
  const events = new QueueEvents(name, { ...options, lastEventId: "0" });
  const worker = new Worker(name, processor, options);
  const parts = [worker, events, queue];
  t.after(() => Promise.all(parts.map((part) => part.close())));
  await Promise.all(parts.map((part) => part.waitUntilReady()));
  return { queue, resultOf: (job) => job.waitUntilFinished(events) };
}

test("every job runs once and its result is stored", async (t) => {
  const seen = [];
  const { queue, resultOf } = await start(t, "squares", async ({ data }) => {
    seen.push(data.n);
    return data.n ** 2;
  });
  const jobs = await queue.addBulk(upTo(30).map((n) => ({ name: "square", data: { n } })));
  for (const job of jobs) assert.equal(await resultOf(job), job.data.n ** 2);
  assert.deepEqual(seen, upTo(30));
  for (const n of upTo(5)) {
    assert.equal((await queue.getJob(jobs[2].id)).returnvalue, 9, `read ${n}`);
  }
});

test("a delayed job that fails once is retried", async (t) => {
  const { queue, resultOf } = await start(t, "retries", async (job) => {
    if (job.attemptsMade === 0) throw new Error("not yet");
    return job.attemptsMade;
  });
  assert.equal(await resultOf(await queue.add("flaky", {}, { attempts: 2, delay: 50 })), 1);
});

test("a parent job gets its children's results", async (t) => {
  const { resultOf } = await start(t, "sums", async (job) => {
    return Object.values(await job.getChildrenValues()).reduce((a, b) => a + b, job.data.n);
  });
  const flows = new FlowProducer(options);
  t.after(() => flows.close());
  const node = (n, children) => ({ name: "sum", queueName: "sums", data: { n }, children });
  const { job } = await flows.add(node(1, [node(10), node(100)]));
  assert.equal(await resultOf(job), 111);
});
