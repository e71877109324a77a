const assert = require("node:assert/strict");

exports.url = process.env.REDIS_URL;

/** Reads often enough for the last answers to come from L1. */
exports.assertReads = async (read, expected) => {
  for (let i = 0; i < 5; i++) assert.deepEqual(await read(), expected);
};

exports.upTo = (n) => Array.from({ length: n }, (_, i) => i + 1);
