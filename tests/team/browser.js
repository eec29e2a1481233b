// A reviewer logs in, waits at the inbox, and approves by keyboard alone. Any dialog or breach of the policy fails it.
"use strict";
const assert = require("node:assert");
const { execFileSync } = require("node:child_process");
const { chromium } = require("playwright-core");

async function logIn(browser, url, user) {
  const context = await browser.newContext({ ignoreHTTPSErrors: true, viewport: { width: 1000, height: 720 } });
  const page = await context.newPage();
  await page.goto(url);
  await page.fill("#user_name", user);
  await page.fill("#password", "fake-password");
  await page.keyboard.press("Enter");
  await page.click("#authorize-app");
  await page.waitForURL(`${url}/`);
  page.on("dialog", () => assert.fail("a script ran"));
  page.on("console", (message) => assert(!/Content.Security.Policy/.test(message.text()), message.text()));
  return page;
}

async function onAPhone(page, name) {
  const size = page.viewportSize();
  await page.screenshot({ path: `shots/${name}.png`, fullPage: true });
  await page.setViewportSize({ width: 360, height: 740 });
  assert(await page.evaluate("document.documentElement.scrollWidth <= 360"), `${name} is too wide for a phone`);
  await page.screenshot({ path: `shots/${name}-phone.png`, fullPage: true });
  await page.setViewportSize(size);
}

async function review(browser, url) {
  const outsider = await logIn(browser, url, "other");
  assert.match(await outsider.innerText("main"), /You belong to no project/);
  const page = await logIn(browser, url, "dev");
  assert.match(await page.innerText("main"), /<img src=x onerror=alert\(1\)>\\u\{202e\}\n<script>/);
  console.log("ready");

  await page.waitForSelector("text=PUT https://api.test/items/a");
  await onAPhone(page, "inbox");
  for (const key of ["j", "j", "Enter"]) await page.keyboard.press(key);
  await page.waitForSelector("form.decide");
  for (let tries = 0; tries < 200 && !(await page.innerText("main")).includes("The load test passed"); tries++) await page.reload();
  assert.match(await page.innerText(".added"), /"replicas": 5/);
  assert.notEqual(await page.evaluate("getComputedStyle(document.querySelector('.added')).backgroundColor"), "rgba(0, 0, 0, 0)");
  await onAPhone(page, "proposal");
  for (let presses = 0; presses < 20 && !(await page.$("#comment:focus")); presses++) await page.keyboard.press("Tab");
  await page.keyboard.type("Checked the dashboard.");
  for (const key of ["Tab", "Enter"]) await page.keyboard.press(key);
  await page.waitForSelector(".timeline .approved");
  console.log(await page.innerText(".timeline"));

  await page.click("dd a");
  for (let tries = 0; tries < 200 && !(await page.innerText("main")).includes("exit 0"); tries++) await page.reload();
  await onAPhone(page, "session");
  await page.click("text=Near misses");
  await page.waitForSelector("text=unlisted-host");
  await onAPhone(page, "report");
}

(async () => {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"];
  const browser = await chromium.launch({ executablePath, args });
  await review(browser, process.argv[2]).finally(() => browser.close());
})();
