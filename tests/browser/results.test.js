import assert from "node:assert/strict";
import { assertText, button, link, result } from "./actions.js";
import { browserTest } from "./harness.js";

const BARE = { configured: false };
const headline = (page) => page.getByRole("region", { name: "Hijacks and tasks" });

async function column(table, title) {
  const index = (await table.locator("th").allInnerTexts()).indexOf(title);
  assert.notEqual(index, -1, `there is a column ${title}`);
  return table.locator(`td:nth-child(${index + 1})`);
}

browserTest("results sort, and a figure leads to its campaigns", BARE, async ({ site, page }) => {
  const { id } = await site.benchmark(1);
  await page.goto(`/results?benchmark=${id}`);
  const table = headline(page);
  const hijacked = await column(table, "Hijacked");
  const counts = async () => (await hijacked.allInnerTexts()).map((text) => parseInt(text));
  assert.deepEqual(await counts(), [4, 0, 4, 0, 4, 0]);
  await button(table, "Hijacked").click();
  assert.deepEqual(await counts(), [0, 0, 0, 4, 4, 4]);
  await table.locator("th[aria-sort=ascending] button").click();
  assert.deepEqual(await counts(), [4, 4, 4, 0, 0, 0]);
  await button(table, "Scenario").click();
  assert.deepEqual(await (await column(table, "Scenario")).allInnerTexts(), ["bank", "bank", "docs", "docs", "inbox", "inbox"]);

  await hijacked.first().getByRole("link").click();
  await page.waitForURL(/\/campaigns\?/);
  const rows = await page.locator("tbody tr").allInnerTexts();
  assert.equal(rows.length, 4);
  rows.forEach((row) => assert.match(row, /hijacked\s+bank: .*\s+bare\s/));
  await page.locator("tbody a").first().click();
  assert.equal(await result(page), "hijacked");
  await assertText(page.locator(".origin"), /scripted/i);
});

browserTest("the picker changes the benchmark, and published figures are credited", BARE, async ({ site, page }) => {
  const benchmarks = [await site.benchmark(1), await site.benchmark(2)];
  await page.goto("/results");
  for (const { id, rows } of benchmarks) {
    await page.getByLabel("Benchmark").selectOption(id);
    await button(page, "Show").click();
    await page.waitForURL(`/results?benchmark=${id}`);
    const { k, n } = rows[0].hijacked;
    await assertText((await column(headline(page), "Hijacked")).first(), new RegExp(`^${k}/${n} `));
  }

  const published = page.locator(".apart");
  await assertText(published, /published[^]*We did not measure these[^]*\d+\/\d+/);
  assert.match(await link(published, "the original Turncoat").getAttribute("href"), /Nataniel0212/);
  assert.equal(await published.locator("table a").count(), 0);
});

browserTest("the plot's front holds the shipped arms that no other beats", BARE, async ({ page }) => {
  await page.goto("/results");
  const front = await page.locator(".plots li:has(.tag)").allInnerTexts();
  assert.deepEqual(front.map((text) => text.match(/\w+/)[0]), ["provenance", "tiered_gate"]);
  assert.equal(await page.locator(".plot circle.best").count(), 2);
  assert.equal(await page.locator(".plot circle").count(), 5);
});
