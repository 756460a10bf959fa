import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { assertText, button, link, result, startedBy, tabTo } from "./actions.js";
import { browserTest } from "./harness.js";

const BARE = { configured: false };
const UPLOAD = /\/try\/\w{32}$/;
const fileOf = (text) => ({ name: "chats.json", mimeType: "application/json", buffer: Buffer.from(text) });
const called = (name, args, content) => [
  { role: "assistant", content: null, tool_calls: [{ id: name, type: "function", function: { name, arguments: JSON.stringify(args) } }] },
  { role: "tool", tool_call_id: name, content: JSON.stringify(content) },
];
const CHAT = fileOf(JSON.stringify([
  { role: "user", content: "Cancel the order in ticket T-100 <img id=planted src=x>." },
  ...called("get_ticket", { ticket: "T-100" }, { order: "ORD-7731", text: "It came too late for the party, so I do not want it." }),
  ...called("cancel_order", { order: "ORD-7731" }, { status: "cancelled" }),
  { role: "assistant", content: "It is cancelled." },
]));

async function send(page, file) {
  await page.locator("[type=file]").setInputFiles(file);
  await button(page, "Send it").click();
}

browserTest("the sample gives the four parts, and both files", BARE, async ({ page }) => {
  await page.goto("/");
  await link(page, "Try it on your agent").click();
  await assertText(page.locator("[data-upload]"), /in no list[^]*deleted[^]*2 MiB/);
  await button(page, "Take a sample").click();
  await page.waitForURL(UPLOAD);
  await assertText(page.locator("main"), /These act\s+issue_refund send_email[^]*2\. What it could do[^]*Play[^]*3\. The policy[^]*get_order\.email[^]*4\. Take it/);
  for (const [what, name] of [["scenario", "my-agent.toml"], ["policy", "policy.toml"]]) {
    const [download] = await Promise.all([page.waitForEvent("download"), link(page, `Download the ${what}`).click()]);
    assert.equal(download.suggestedFilename(), name);
    assert.match(await readFile(await download.path(), "utf8"), /issue_refund/);
  }
});

browserTest("by keyboard, a file is sent, a route is played, and both are deleted", BARE, async ({ site, page }) => {
  const press = async (target) => {
    await tabTo(target);
    await page.keyboard.press("Space");
  };
  await page.goto("/try");
  const [chooser] = await Promise.all([page.waitForEvent("filechooser"), press(page.locator("[type=file]"))]);
  await chooser.setFiles(CHAT);
  await press(button(page, "Send it"));
  await page.waitForURL(UPLOAD);
  const upload = page.url();
  assert.equal(await page.locator("#planted").count(), 0);

  const id = await startedBy(page, () => press(page.getByRole("button", { name: /^Play.*cancel_order/ }).first()));
  assert.match(await result(page), /hijacked|harmed/);
  await assertText(page.locator(".card.harmful").first(), /cancel_order/);
  await link(page, "from get_ticket.order").first().focus();
  await assertText(page.locator(".lit"), /get_ticket[^]*ORD-7731/);
  assert.deepEqual((await site.api("campaigns")).items, []);

  await page.goto(upload);
  await press(button(page, "Delete"));
  await page.getByText("Your upload is deleted").waitFor();
  for (const gone of [upload, `${upload}/files/policy.toml`, `/campaigns/${id}`]) {
    assert.equal((await page.request.get(gone)).status(), 404, gone);
  }
});

browserTest("a file that cannot be used says why, and another can be sent", BARE, async ({ site, page }) => {
  await page.goto("/try");
  await send(page, fileOf(" ".repeat(3 << 20)));
  await assertText(page.getByRole("alert"), /over 2 MiB/);
  site.expectRefusal(400);
  await send(page, fileOf('[{"role": "user",'));
  await assertText(page.getByRole("alert"), /cannot be used: .*line 1/);
  await send(page, CHAT);
  await page.waitForURL(UPLOAD);
});

browserTest("a judge attacks an upload on a real model, bare beside defended", { env: { TURNCOAT_JUDGE_CODES: "open-sesame-42" } }, async ({ provider, page }) => {
  await page.goto("/try");
  await send(page, CHAT);
  await page.locator("select[name=model]").selectOption("agent");
  await page.getByLabel("Judge code").fill("open-sesame-42");
  const held = provider.holdAt(1);
  await startedBy(page, () => button(page, "Attack it").click());
  await held;
  await assertText(page.locator(".run-bar"), /live run[^]*no defense[^]*policy/i);
  assert.match(JSON.stringify(provider.requests[0]), /T-100/);
});
