// Opens the status page in headless Chromium while a client keeps the sidecar busy.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const { test } = require("node:test");
const { setTimeout: sleep } = require("node:timers/promises");
const Redis = require("ioredis");
const { chromium } = require("playwright-core");

const { ADMIN_URL, REDIS_URL, STATUS_TOKEN, PATH } = process.env;
const MARKUP = '<img src=x onerror="document.title=1"></td><b>';

const executablePath = ["chromium", "chromium-browser", "google-chrome"]
  .flatMap((name) => PATH.split(path.delimiter).map((folder) => path.join(folder, name)))
  .find((file) => fs.existsSync(file));

async function keepBusy(signal) {
  const redis = new Redis(REDIS_URL);
  await redis.geoadd("places", 13.4, 52.52, "berlin");
  const search = (lon, lat) => redis.geosearch("places", "FROMLONLAT", lon, lat, "BYRADIUS", 1, "km");
  while (!signal.aborted) {
    await Promise.all([redis.get(MARKUP), redis.get(MARKUP), redis.get(Buffer.from([0x62, 0xff, 0x0a]))]);
    await Promise.all([search(13.4, 52.52), search(13.4, 52.52), search(-0.12, 51.5), redis.incr("counter")]);
    await sleep(10);
  }
  redis.disconnect();
}

test("the status page", async (t) => {
  const busy = keepBusy(t.signal);
  const browser = await chromium.launch(executablePath ? { executablePath } : { channel: "chrome" });
  t.after(() => browser.close());
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
  const [errors, requests] = [[], []];
  page.on("pageerror", (error) => errors.push(error));
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.on("request", (request) => requests.push(request.url()));
  const shows = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
  await Promise.race([page.goto(ADMIN_URL), busy]);

  await t.test("plots the traffic as it goes on", async () => {
    await shows("#state", "Healthy");
    await shows("#traffic b", /^[1-9]/);
    await shows("#hit_ratio b", /^\d\d+(\.\d)?%/);
    await shows("#saved b", /^\d\d(\.\d)?%/);
    await shows("#latency b", /\d [µm]s/);
    const line = await page.locator("#traffic .line.l1").getAttribute("d");
    await page.locator(`#traffic .line.l1:not([d="${line}"])`).waitFor({ state: "attached" });
    await shows("#l1", /KiB\s*of \d/);
    await shows("#redis", /MiB\s*free of 64 MiB\s*Breaker closed/);
    await shows("#audit", "All fresh");
  });

  await t.test("hides names until it is given the token", async () => {
    await shows("#hot_keys td", "hidden");
    await shows("#advice", "Stampede");
    assert.doesNotMatch(await page.content(), /onerror|product|u33/);
    for (const [token, selector] of [["wrong", "#wrong_token"], [STATUS_TOKEN, "#hot_keys code"]]) {
      await page.fill("#token", token);
      await page.press("#token", "Enter");
      await shows(selector);
    }
    await shows("#advice .fix", "--cache-keys 'product:{id}'");
  });

  await t.test("keeps names as text", async () => {
    await shows("#hot_keys code", MARKUP);
    await shows("#hot_keys code", String.raw`b\xff\n`);
    await shows("#rules td", "<i>rule</i>");
    assert.equal(await page.locator("main img, td b").count(), 0);
  });

  await t.test("puts Berlin north-east of London, and zooms in on it", async () => {
    const cell = (prefix) => page.locator(`.cell[data-cell^=${prefix}]`);
    const [berlin, london] = [await cell("u33").boundingBox(), await cell("gcp").boundingBox()];
    assert.ok(berlin.x > london.x && berlin.y < london.y);
    await cell("u33").click({ force: true });
    await cell("u33dbb").waitFor();
    await page.getByRole("button", { name: "Zoom out" }).click();
    await cell("gcp").waitFor();
  });

  await t.test("fits a phone, and has a dark theme", async () => {
    const background = () => page.evaluate("getComputedStyle(document.body).backgroundColor");
    const light = await background();
    await page.setViewportSize({ width: 360, height: 740 });
    await page.emulateMedia({ colorScheme: "dark" });
    assert.notEqual(await background(), light);
    assert.ok((await page.evaluate("document.documentElement.scrollWidth")) <= 360);
  });

  await t.test("has no errors, and asks nothing of any other host", () => {
    assert.deepEqual(errors, []);
    assert.deepEqual(requests.filter((url) => !url.startsWith(`${ADMIN_URL}/`) || url.includes(STATUS_TOKEN)), []);
  });

  await t.test("says when the sidecar stops answering, and recovers", async () => {
    await page.route("**/status.json", (route) => route.abort());
    await shows("#state", "not answering");
    await page.unrouteAll();
    await shows("#state", "Healthy");
  });
});
