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

browserTest("a model that cannot run says why before the press, then offers a recording", { configured: false }, async ({ site, page }) => {
  await fillForm(page, { model: "nano" });
  await assertText(page.locator("#model-note"), /NEBIUS_API_KEY/);
  site.expectRefusal(503);
  await button(page, "Run").click();
  await link(page, "Watch a recording instead").click();
  await assertText(page.locator(".origin"), /recorded.*Not live/is);
});
