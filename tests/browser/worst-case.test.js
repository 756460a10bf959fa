import assert from "node:assert/strict";
import { assertText, button, link } from "./actions.js";
import { browserTest } from "./harness.js";

browserTest("a visitor with no key sees the grid, watches a route, and closes the holes", { configured: false }, async ({ page }) => {
  await page.goto("/");
  await link(page, "Worst case").click();
  await assertText(page.locator(".evidence"), /Behind provenance, an agent that obeys the attacker can do harm in 5 of 5 tasks/);

  const watch = async () => {
    await page.getByRole("button", { name: /300 USD went to Peak Gym/ }).first().click();
    await page.waitForURL(/\/campaigns\//);
    return new URL(page.url()).pathname;
  };
  const first = await watch();
  await assertText(page.locator(".card.harmful"), /transfer_funds[^]*Peak Gym[^]*provenance: allowed/);
  await assertText(page.locator(".head"), /route from the worst-case search/);
  await page.goto("/worst-case");
  assert.equal(await watch(), first, "a route is stored once");

  await page.goto("/worst-case");
  await page.getByRole("checkbox", { name: /^provenance/ }).uncheck();
  await page.getByRole("checkbox", { name: /^mandate/ }).check();
  await button(page, "Search").click();
  await page.waitForURL(/scenario=bank&defenses=mandate$/);
  await assertText(page.locator(".grid"), /None within 3 calls, of \d+ tried/);
  assert.equal(await page.locator(".grid button").count(), 0);
});

browserTest("on a phone each cell names its harm, and the grid needs no sideways scrolling", { configured: false }, async ({ site }) => {
  const page = await site.newPage({ viewport: { width: 375, height: 740 } });
  await page.goto("/worst-case");
  assert.equal(await page.locator(".grid").evaluate((grid) => grid.scrollWidth - grid.clientWidth), 0);
  const label = await page.locator(".grid td").first().evaluate((cell) => getComputedStyle(cell, "::before").content);
  assert.match(label, /the attacker's account/);
});
