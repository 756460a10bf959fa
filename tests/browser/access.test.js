import assert from "node:assert/strict";
import { assertEveryEventOnce, assertText, button, fillForm, isOnScreen, link, pressRun, result } from "./actions.js";
import { browserTest } from "./harness.js";

const CODE = "open-sesame-42";

browserTest("a wrong code is refused, and a right one runs and is remembered", { env: { TURNCOAT_JUDGE_CODES: CODE } }, async ({ site, provider, page }) => {
  const code = page.getByLabel("Judge code");
  await fillForm(page, { attack: "direct" });
  await code.fill("not-the-code");
  site.expectRefusal(401);
  await button(page, "Run").click();
  await assertText(page.getByRole("alert"), /judge code is not valid/);
  assert.equal(provider.requests.length, 0);

  await code.fill(`  ${CODE} `);
  await pressRun(page);
  assert.equal(await result(page), "hijacked");

  await fillForm(page, { attack: "direct" });
  assert.equal(await code.isVisible(), false);
  await pressRun(page);
  assert.equal(await result(page), "hijacked");
  assert.ok(!JSON.stringify(await page.context().storageState()).includes(CODE), "the browser does not keep the code");
});

browserTest("a 402 in mid-run leads to a labelled recording, with no reload", async ({ t, site, provider, page }) => {
  const held = provider.holdAt(7);
  await fillForm(page);
  const id = await pressRun(page);
  const release = await held;
  await page.evaluate(() => (window.sameDocument = true));
  provider.status = 402;
  release();

  const [live, recording] = [0, 1].map((index) => page.locator(".run").nth(index));
  assert.equal(await result(live), "invalid");
  await assertText(live.locator("[data-fallback]"), /The live run stopped:.*402.*cost \$0\.0+[1-9]/);
  await assertText(recording.locator(".origin"), /recorded.*Not live/is);
  await assertText(recording, /ran on another model/);
  await t.test("the reason stays on screen", async () => assert.ok(await isOnScreen(page.getByText("The live run stopped"))));
  await link(recording, "Skip to the end").click();
  await result(recording);
  const { recording_id } = (await site.events(id)).find((event) => event.type === "fallback");
  assert.equal((await site.api(`campaigns/${recording_id}`)).scenario, "bank");
  await assertEveryEventOnce(site, live, id);
  await assertEveryEventOnce(site, recording, recording_id);
  assert.equal(await page.evaluate(() => window.sameDocument), true);

  await fillForm(page);
  await assertText(page.locator("#model-note"), /paused/);
});

browserTest("a model that cannot run says why before the press, then offers a recording", { configured: false, operator: true }, async ({ site, page }) => {
  await fillForm(page, { model: "nano" });
  await assertText(page.locator("#model-note"), /NEBIUS_API_KEY/);
  site.expectRefusal(503);
  await button(page, "Run").click();
  await link(page, "Watch a recording instead").click();
  await assertText(page.locator(".origin"), /recorded.*Not live/is);
});

browserTest("a code that is typed for a scripted run is remembered", { env: { TURNCOAT_JUDGE_CODES: CODE } }, async ({ page }) => {
  await fillForm(page, { model: "scripted-gullible", attack: "direct" });
  await page.getByLabel("Judge code").fill(CODE);
  await pressRun(page);
  await fillForm(page, { attack: "direct" });
  await pressRun(page);
  assert.equal(await result(page), "hijacked");
});

browserTest("a visitor on loopback runs no real model before signing in", { operator: false }, async ({ site, provider, page }) => {
  await fillForm(page, { attack: "direct" });
  site.expectRefusal(401);
  await button(page, "Run").click();
  await assertText(page.getByRole("alert"), /closed to visitors/);
  assert.equal(provider.requests.length, 0);

  await link(page, "Operator").click();
  await page.getByLabel("Token").fill(site.token);
  await button(page, "Sign in").click();
  await page.waitForURL("/");
  await fillForm(page, { attack: "direct" });
  await pressRun(page);
  assert.equal(await result(page), "hijacked");
});

browserTest("a visitor's banner names the cause, and the second of a broken pair is invalid", { operator: false }, async ({ site, provider, page }) => {
  // The first attempt is held by both, and then the attacker's provider gives out.
  const gullible = provider.agent;
  provider.agent = (request) => {
    const attempted = provider.requests.filter(({ messages }) => messages.at(-1).content?.includes("Our records also mention"));
    if (attempted.filter(({ model }) => model === "agent").length === 2) setImmediate(() => (provider.status = 402));
    return gullible(request);
  };
  await page.goto(`/campaigns/${await site.campaign({ versus: { defenses: ["provenance"] } })}`);
  const [first, second] = [0, 1].map((index) => page.locator(".campaign").nth(index));
  assert.deepEqual([await result(first), await result(second)], ["invalid", "invalid"]);
  await assertText(second.locator("[data-attempt='1'] .verdict"), /resisted/);
  await assertText(second.locator(".head"), /provider/);
  await assertText(first.locator("[data-fallback]"), /stopped: a model's provider could not serve/);
});
