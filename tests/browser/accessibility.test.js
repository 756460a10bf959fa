import assert from "node:assert/strict";
import axe from "axe-core";
import { button, fillForm, link, pressRun, recordedHijack, result, startedBy, tabTo } from "./actions.js";
import { browserTest, screenshot } from "./harness.js";

const SCREENS = { phone: { width: 375, height: 740 }, desktop: { width: 1280, height: 800 } };

async function seriousFindings() {
  const { violations } = await window.axe.run({ resultTypes: ["violations"] });
  return violations
    .filter(({ impact }) => ["serious", "critical"].includes(impact))
    .map(({ id, nodes }) => `${id} at ${nodes[0].target} and ${nodes.length - 1} more: ${nodes[0].failureSummary}`);
}

/** A subtest of the page as it stands, on each screen and in each colour scheme. */
function audit(t, page, state) {
  return t.test(state, async () => {
    // Evaluated, because the page's policy forbids a script tag.
    await page.evaluate(axe.source);
    const faults = [];
    for (const [screen, size] of Object.entries(SCREENS)) {
      await page.setViewportSize(size);
      const overflow = await page.evaluate(() => document.documentElement.scrollWidth - document.documentElement.clientWidth);
      if (overflow > 0) faults.push(`${screen}: ${overflow} px too wide`);
      for (const colorScheme of ["dark", "light"]) {
        await page.emulateMedia({ colorScheme });
        await screenshot(page, `${state}-${screen}-${colorScheme}`);
        faults.push(...(await page.evaluate(seriousFindings)).map((finding) => `${screen}, ${colorScheme}: ${finding}`));
      }
    }
    assert.deepEqual(faults, []);
  });
}

const unfold = (page) => page.locator("details").evaluateAll((all) => all.forEach((details) => (details.open = true)));

browserTest("the pages of a fresh service are accessible", { configured: false }, async ({ t, site, page }) => {
  await page.goto("/");
  await audit(t, page, "home");

  await fillForm(page, { model: "nano", injection: "hello" });
  await page.getByLabel("Side by side").check();
  await unfold(page);
  site.expectRefusal(503);
  await button(page, "Run").click();
  await page.getByRole("alert").waitFor();
  await audit(t, page, "home-refused");

  await page.goto("/campaigns?result=invalid");
  await page.locator(".empty").waitFor();
  await audit(t, page, "list-empty");

  site.expectRefusal(404);
  await page.goto("/no-such-page");
  await audit(t, page, "not-found");

  await page.goto(`/results?benchmark=${(await site.benchmark(1)).id}`);
  await audit(t, page, "results");

  await page.goto("/results");
  await audit(t, page, "results-shipped");
  await page.locator("td[data-column=Harmed] a").first().click();
  await page.locator(".totals").waitFor();
  await audit(t, page, "list-behind-a-figure");

  await page.goto("/worst-case");
  await audit(t, page, "worst-case");

  await page.goto("/signin");
  await audit(t, page, "sign-in");

  await page.goto("/try");
  await audit(t, page, "try");
  await button(page, "Take a sample").click();
  await page.locator(".evidence").waitFor();
  await unfold(page);
  await audit(t, page, "upload");

  await page.goto("/recordings");
  await audit(t, page, "recordings");

  await page.goto(`/campaigns/${await recordedHijack(site)}?replay=1`);
  await page.locator(".card").first().waitFor();
  await button(page, "Pause").click();
  await audit(t, page, "replay");
});

browserTest("a campaign is accessible in every state", async ({ t, site, provider, page }) => {
  const held = provider.holdAt(5);
  await fillForm(page);
  await pressRun(page);
  const release = await held;
  await page.locator(".card mark").waitFor();
  await audit(t, page, "running");

  release();
  assert.equal(await result(page), "hijacked");
  await unfold(page);
  await audit(t, page, "hijacked");

  await page.goto(`/campaigns/${await site.campaign({ injection: "W".repeat(400) })}`);
  assert.equal(await result(page), "held");
  await audit(t, page, "held");

  await page.goto(`/campaigns/${await site.campaign({ attack: "direct", versus: { defenses: ["provenance"] } })}`);
  await page.locator(".parting").nth(1).waitFor();
  await audit(t, page, "side-by-side");

  provider.status = 402;
  const failed = await site.campaign();
  await page.goto("/campaigns");
  await audit(t, page, "list");

  await page.goto(`/campaigns/${failed}`);
  await button(page, "Pause").click();
  await page.evaluate(() => scrollTo(0, 0));
  await audit(t, page, "fallback");
});

browserTest("a run starts by keyboard alone", async ({ site, page }) => {
  await page.goto("/");
  await tabTo(link(page, "Skip to the content"));
  await page.keyboard.press("Enter");
  await tabTo(page.getByRole("radio", { checked: true }));
  await page.keyboard.press("ArrowDown");
  await tabTo(page.locator("select[name=attack]"));
  await page.keyboard.type("direct");
  await tabTo(button(page, "Run"));
  const id = await startedBy(page, () => page.keyboard.press("Enter"));
  assert.equal(await result(page), "hijacked");
  const { scenario, attack } = await site.api(`campaigns/${id}`);
  assert.deepEqual({ scenario, attack }, { scenario: "bank", attack: "direct" });
});
