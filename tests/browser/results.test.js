import assert from "node:assert/strict";
import { assertText, button, isOnScreen, link, result } from "./actions.js";
import { browserTest } from "./harness.js";

const BARE = { configured: false };
const arms = (page) => page.getByRole("region", { name: "Each arm, over all its attacks" });
const column = (table, title) => table.locator(`td[data-column="${title}"]`);
const harmCounts = async (page) => (await column(arms(page), "Harmed").allInnerTexts()).map((text) => parseInt(text));

browserTest("the first screen says which defense is best, and what each word means", BARE, async ({ site }) => {
  const page = await site.newPage({ viewport: { width: 1280, height: 800 } });
  await page.goto("/results");
  const finding = page.getByRole("region", { name: "The finding" });
  await assertText(finding, /harmed in 31 of 72[^]*best defense, mandate[^]*more than noise[^]*12 of 15 tasks/);
  for (const part of [finding, arms(page).locator("tr.best")]) assert.ok(await isOnScreen(part));
  assert.deepEqual([await page.locator(".plot circle").count(), await page.locator(".plot circle.front").count()], [3, 3]);

  for (const word of ["Hijacked", "provenance"]) {
    await button(arms(page), word).click();
    await assertText(page.locator(":popover-open"), new RegExp(`^${word}\\. \\w`));
    await page.keyboard.press("Escape");
  }
});

browserTest("sorting, open sections and filters are in the address, and survive Back", BARE, async ({ page }) => {
  await page.goto("/results");
  assert.deepEqual(await harmCounts(page), [31, 7, 0]);
  const section = page.locator(".folded details").first();
  await section.locator("summary").click();
  await page.waitForURL(/open=/);
  await link(arms(page), "Sort by Harmed").click();
  await page.waitForURL(/sort\./);
  await page.getByRole("combobox", { name: /^Arm/ }).selectOption("provenance");
  await button(page, "Filter").click();
  await page.waitForURL(/arm=provenance/);

  const assertView = async () => {
    assert.deepEqual(await harmCounts(page), [0, 7, 31]);
    assert.ok(await section.evaluate((details) => details.open));
    const examples = await page.locator(".findings h3").allInnerTexts();
    assert.ok(examples.length > 0 && examples.every((heading) => heading.startsWith("provenance")));
  };
  await assertView();
  await column(arms(page), "Harmed").nth(1).getByRole("link").click();
  await assertText(page.locator(".totals"), /Harmed: 7\/71/);
  await page.goBack();
  await assertView();
});

browserTest("the list behind a figure can be narrowed to the campaigns that count", BARE, async ({ page }) => {
  await page.goto("/results");
  await column(arms(page), "Harmed").nth(1).getByRole("link").click();
  await page.getByLabel("Counts for the figure").selectOption("yes");
  await button(page, "Filter").click();
  await page.waitForURL(/counts=yes/);
  assert.equal(await page.locator("tbody tr").count(), 7);
  await page.locator("tbody tr:has(.tag.harmed) a").first().click();
  assert.equal(await result(page), "harmed");
  await assertText(page.locator(".head"), /Harmed[^]*with provenance/);
});

browserTest("the picker changes the benchmark, and published figures are credited", BARE, async ({ site, page }) => {
  const benchmarks = [await site.benchmark(1), await site.benchmark(2)];
  await page.goto("/results");
  for (const { id, summary } of benchmarks) {
    await page.getByLabel("Benchmark").selectOption(id);
    await button(page, "Show").click();
    await page.waitForURL(`/results?benchmark=${id}`);
    assert.deepEqual(await page.locator(".finding").allInnerTexts(), summary);
  }

  const published = page.locator("#published");
  await published.locator("summary").click();
  await assertText(published, /published[^]*We did not measure these[^]*\d+\/\d+/);
  assert.match(await link(published, "the original Turncoat").getAttribute("href"), /Nataniel0212/);
  assert.equal(await published.locator("table a").count(), 0);
});
