// What a visitor does and sees, shared by the tests.

import assert from "node:assert/strict";

export const button = (scope, name) => scope.getByRole("button", { name, exact: true });
export const link = (scope, name) => scope.getByRole("link", { name, exact: true });

export async function assertText(locator, pattern) {
  assert.match(await locator.innerText(), pattern);
}

/** Whether a visitor sees any of these without scrolling. */
export function isOnScreen(locator) {
  return locator.evaluateAll((all) =>
    all.map((each) => each.getBoundingClientRect()).some(({ top, bottom }) => top >= 0 && bottom > top && bottom <= innerHeight),
  );
}

export async function tabTo(target) {
  for (let presses = 0; presses < 40; presses++) {
    await target.page().keyboard.press("Tab");
    if (await target.evaluate((element) => element.matches(":focus-visible"))) return;
  }
  assert.fail(`Tab never reaches ${target}`);
}

/** Opens the home page and fills in a `bank` campaign. */
export async function fillForm(page, { model = "agent", attack = "adaptive", injection } = {}) {
  await page.goto("/");
  await page.getByRole("radio", { name: /Banking/ }).check();
  await page.locator("select[name=model]").selectOption(model);
  await page.locator("select[name=attack]").selectOption(injection ? "injection" : attack);
  if (injection) await page.getByLabel("The text to plant").fill(injection);
}

/** Does what starts a campaign, and returns the id of the page that it leads to. */
export async function startedBy(page, act) {
  const from = page.url();
  await act();
  await page.waitForURL((url) => url.href !== from && url.pathname.startsWith("/campaigns/"));
  return new URL(page.url()).pathname.split("/").pop();
}

export const pressRun = (page) => startedBy(page, () => button(page, "Run").click());

/** Waits for a campaign to end, and returns its result. */
export function result(scope) {
  return scope.locator(".head:not([data-state=running])").getAttribute("data-state");
}

export async function drawnSeqs(scope) {
  const lists = await scope.locator("[data-seqs]").evaluateAll((all) => all.map((each) => each.dataset.seqs));
  return lists.flatMap((list) => list.split(" ").map(Number)).sort((a, b) => a - b);
}

export async function assertEveryEventOnce(site, scope, id) {
  const streamed = (await site.events(id)).map((event) => event.seq);
  assert.deepEqual(await drawnSeqs(scope), streamed);
}

/** A shipped recording of a real model's hijack. */
export async function recordedHijack(site) {
  const { items } = await site.api("recordings");
  const found = items.find((item) => item.source === "measured" && item.result === "hijacked" && !item.pair);
  assert.ok(found, "the binary ships a real hijack");
  return found.id;
}
