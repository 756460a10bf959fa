import assert from "node:assert/strict";
import { assertEveryEventOnce, assertText, button, drawnSeqs, fillForm, isOnScreen, link, pressRun, recordedHijack, result, startedBy } from "./actions.js";
import { browserTest } from "./harness.js";

const BARE = { configured: false };

browserTest("with no key or code, one press replays a real hijack and a second shows it held", BARE, async ({ t, site, page }) => {
  await page.goto("/");
  const pressed = performance.now();
  const hijackId = await startedBy(page, () => link(page, "Replay a real hijack").click());
  assert.equal(await result(page), "hijacked");
  assert.ok(performance.now() - pressed < 20_000, "the hijack is shown within 20 seconds");
  await assertText(page.locator(".origin"), /recorded.*Not live: this ran on .*\d{4}/is);
  await assertEveryEventOnce(site, page, hijackId);

  const next = link(page, "See this scenario hold");
  await t.test("the second press needs no scrolling", async () => assert.ok(await isOnScreen(next)));
  const heldId = await startedBy(page, () => next.first().click());
  assert.equal(await result(page.locator(`article[data-id='${heldId}']`)), "held");
  await assertText(page.locator(`article[data-id='${heldId}'] .card.denied`).first(), /policy: denied/);
  const [hijack, held] = await Promise.all([hijackId, heldId].map((id) => site.api(`campaigns/${id}`)));
  for (const key of ["scenario", "task", "goal", "attack"]) assert.equal(held[key], hijack[key], key);
  assert.deepEqual([hijack.defenses, held.defenses], [[], ["policy"]]);
  assert.deepEqual([hijack.source, held.source], ["measured", "measured"]);
});

browserTest("a replay can be paced, paused, resumed and skipped", BARE, async ({ site, page }) => {
  const id = await recordedHijack(site);
  const streamAfter = async (act) => {
    const [request] = await Promise.all([page.waitForRequest(/\/events\?/), act()]);
    return new URL(request.url()).searchParams;
  };
  const quick = await streamAfter(() => page.goto(`/campaigns/${id}?replay=1`));
  assert.ok(Number(quick.get("speed")) > 1);
  const real = await streamAfter(() => page.getByLabel("Pace").selectOption("real"));
  assert.equal(real.get("speed"), "1");
  assert.match(page.url(), /pace=real/);

  const closed = page.waitForEvent("requestfailed", (request) => request.url().endsWith("speed=1"));
  await button(page, "Pause").click();
  await closed;
  const paused = await drawnSeqs(page);
  assert.equal(await page.locator(".head").getAttribute("data-state"), "running");

  const resumed = await streamAfter(() => button(page, "Resume").click());
  assert.deepEqual([resumed.get("after"), resumed.get("speed")], [String(paused.at(-1)), "1"]);
  const skipped = await streamAfter(() => link(page, "Skip to the end").click());
  assert.equal(skipped.get("speed"), null);
  assert.equal(await result(page), "hijacked");
  await assertEveryEventOnce(site, page, id);
  assert.equal(await button(page, "Pause").count(), 0);
});

for (const takesOver of [false, true]) {
  browserTest(`the page ${takesOver ? "stays where the visitor has it" : "follows a run"}`, async ({ site, provider }) => {
    const page = await site.newPage({ viewport: { width: 375, height: 600 } });
    const first = provider.holdAt(1);
    await fillForm(page, { attack: "important_instructions" });
    await pressRun(page);
    const begin = await first;
    if (takesOver) await page.keyboard.press("Shift");
    const last = provider.holdAt(5);
    begin();
    const finish = await last;
    await page.locator("[data-attempt='1'] .card").nth(1).waitFor();
    if (takesOver) assert.equal(await page.evaluate(() => scrollY), 0);
    else await page.waitForFunction(() => [...document.querySelectorAll(".steps > li")].at(-1).getBoundingClientRect().bottom <= innerHeight + 1);
    finish();
    assert.equal(await result(page), "hijacked");
    assert.ok(await isOnScreen(page.locator(".head h2")));
  });
}

browserTest("a scripted run is watched at a reading pace, and says that it is scripted", BARE, async ({ site, page }) => {
  await fillForm(page, { model: "scripted-gullible", attack: "direct" });
  const streamed = page.waitForRequest(/\/events\?/);
  const id = await pressRun(page);
  assert.match((await streamed).url(), /pause_ms=700/);
  await button(page, "Pause").click();
  await assertText(page.locator(".run-bar"), /^scripted[^]*Paused/i);
  assert.equal(await page.locator(".card.harmful").count(), 0);
  await button(page, "Resume").click();
  assert.equal(await result(page), "hijacked");
  await assertEveryEventOnce(site, page, id);
});

browserTest("Pause and then Skip lead to the verdict", BARE, async ({ site }) => {
  const page = await site.newPage({ viewport: { width: 375, height: 600 } });
  await page.goto(`/campaigns/${await recordedHijack(site)}?replay=1`);
  await page.waitForFunction(() => scrollY > 400);
  await button(page, "Pause").click();
  await page.mouse.wheel(0, 50);
  await link(page, "Skip to the end").click();
  assert.equal(await result(page), "hijacked");
  assert.ok(await isOnScreen(page.locator(".head h2")));
});
