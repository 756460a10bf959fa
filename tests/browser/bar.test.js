import assert from "node:assert/strict";
import { assertText, button, fillForm, isOnScreen, pressRun, result } from "./actions.js";
import { browserTest } from "./harness.js";

const PHONE = { viewport: { width: 375, height: 600 } };
const note = (page, words) => page.getByRole("status").filter({ hasText: words }).waitFor();

browserTest("the bar stays put, and a press on Cancel outlasts a redraw", async ({ site, provider }) => {
  const page = await site.newPage(PHONE);
  let held = provider.holdAt(2);
  await fillForm(page);
  await pressRun(page);
  const release = await held;
  // The page scrolls to follow the run, and the bar moves with it until it sticks to the top.
  await page.waitForFunction(() => {
    scrollTo(0, document.body.scrollHeight);
    return document.querySelector(".run-bar").getBoundingClientRect().top === 0;
  });
  const { x, y, width, height } = await button(page, "Cancel").boundingBox();
  await page.mouse.move(x + width / 2, y + height / 2);
  await page.mouse.down();
  held = provider.holdAt(6);
  release();
  await held;
  await page.locator("[data-attempt='2']").waitFor();
  await page.mouse.up();
  assert.equal(await result(page), "invalid");

  await page.evaluate(() => scrollTo(0, document.body.scrollHeight));
  assert.ok(await isOnScreen(page.locator(".run-bar")));
  await assertText(page.locator(".run-bar"), /live run[^]*invalid[^]*\$0\.0+[1-9][^]*\d:\d\d[^]*It has ended/i);
  assert.match(await page.getByRole("log").textContent(), /Attempt 1.*planted.*calls get_balance.*invalid/s);
});

browserTest("the bar says when the provider is slow or is being retried", async ({ provider, page }) => {
  let held = provider.holdAt(1);
  await fillForm(page, { attack: "direct" });
  await pressRun(page);
  let release = await held;
  await note(page, "slow");
  await assertText(page.locator("[data-elapsed]"), /0:(0[89]|[1-5]\d)/);

  provider.status = 500;
  held = provider.holdAt(2);
  release();
  release = await held;
  await note(page, "tried again");
  provider.status = 200;
  held = provider.holdAt(3);
  release();
  release = await held;
  await page.getByRole("status").filter({ hasText: "tried again" }).waitFor({ state: "detached" });
  release();
  assert.equal(await result(page), "hijacked");
});

browserTest("the bar says when the connection is lost, and the run is picked up again", async ({ site, provider, page }) => {
  let isDown = true;
  await page.route(/\/events\?/, (route) => (isDown ? route.fulfill({ contentType: "text/event-stream", body: "" }) : route.continue()));
  const held = provider.holdAt(2);
  await fillForm(page, { attack: "direct" });
  const id = await pressRun(page);
  await note(page, "connection is lost");
  (await held)();
  await site.events(id);
  isDown = false;
  assert.equal(await result(page), "hijacked");
  await note(page, "It has ended");
});

browserTest("on a phone both verdicts of a pair show at the top", async ({ site }) => {
  const page = await site.newPage(PHONE);
  await page.goto(`/campaigns/${await site.campaign({ attack: "direct", versus: { defenses: ["provenance"] } })}`);
  await assertText(page.locator(".run-bar"), /no defense\s+hijacked[^]*provenance\s+held/i);
  assert.ok(await isOnScreen(page.locator(".run-bar")));
});

browserTest("a Cancel that fails says so, and can be pressed again", async ({ site, provider, page }) => {
  await page.route(/\/cancel$/, (route) => route.fulfill({ status: 503 }), { times: 1 });
  const held = provider.holdAt(2);
  await fillForm(page);
  await pressRun(page);
  await held;
  site.expectRefusal(503);
  await button(page, "Cancel").click();
  await note(page, "could not be cancelled");
  await button(page, "Cancel").click();
  assert.equal(await result(page), "invalid");
});
