// One Chromium for each test file; a fresh service, provider and browser context for each test.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { after, test } from "node:test";
import { promisify } from "node:util";
import { chromium } from "playwright-core";
import { Provider } from "./provider.js";

const PATIENCE_MS = 30_000;
const TEST_TIMEOUT_MS = 150_000;
const FLAGS = [
  "--disable-gpu", "--disable-quic", "--no-first-run",
  "--disable-background-networking", "--disable-component-update", "--disable-sync",
];

function firstThatExists(paths, advice) {
  const found = paths.find((path) => path && existsSync(path));
  if (!found) throw new Error(advice);
  return resolve(found);
}

const { TURNCOAT_BIN, CHROMIUM, PATH, SCREENSHOT_DIR } = process.env;
const binary = firstThatExists([TURNCOAT_BIN], "Set TURNCOAT_BIN to a built turncoat binary.");
const executablePath = firstThatExists(
  CHROMIUM ? [CHROMIUM] : PATH.split(delimiter).map((folder) => join(folder, "chromium")),
  "Chromium was not found: put `chromium` on PATH, or its path in CHROMIUM.",
);
const browser = await chromium.launch({ executablePath, args: FLAGS });
after(() => browser.close());

const configFor = (provider, more) => `
${["agent", "attacker"].map((name) => `
[models.${name}]
provider = "openai-compatible"
base_url = "${provider.url}"
model = "${name}"
price = { input = 0.06, output = 0.24 }`).join("\n")}

[roles]
attacker = "attacker"
guard = "attacker"
${more}
`;

class Site {
  #contexts = [];
  #expectedStatuses = [];
  #operator;
  #process;
  #problems = [];
  #signIn;

  /** Real models need the operator or a judge, so pages are signed in where there are models and no codes. */
  async start({ env, configured = true, config = "", operator = configured && !env?.TURNCOAT_JUDGE_CODES }) {
    this.#operator = operator;
    this.folder = await mkdtemp(join(tmpdir(), "turncoat-browser-"));
    await symlink(binary, join(this.folder, "turncoat"));
    this.provider = await new Provider().start();
    if (configured) await writeFile(join(this.folder, "turncoat.toml"), configFor(this.provider, config));
    // Nothing is inherited, so a developer's real key cannot be spent.
    this.#process = spawn(binary, {
      cwd: this.folder,
      env: { TURNCOAT_LISTEN: "127.0.0.1:0", ...env },
      stdio: ["ignore", "ignore", "pipe"],
    });
    this.#signIn = await new Promise((found, failed) => {
      let log = "";
      this.#process.stderr.on("data", (chunk) => {
        const printed = (log += chunk).match(/sign in as the operator: (http:\S+)\s/);
        if (printed) found(new URL(printed[1]));
      });
      this.#process.on("error", failed).on("close", () => failed(new Error(`turncoat stopped:\n${log}`)));
    });
    this.url = this.#signIn.origin;
    this.token = this.#signIn.searchParams.get("token");
  }

  async stop() {
    await Promise.all(this.#contexts.map((context) => context.close()));
    this.provider?.stop();
    if (this.#process?.kill("SIGKILL")) await once(this.#process, "exit");
    await rm(this.folder, { recursive: true });
  }

  /** A page in a browser of its own. The operator's has followed the printed link. */
  async newPage({ operator = this.#operator, ...options } = {}) {
    const context = await browser.newContext({ baseURL: this.url, viewport: { width: 1200, height: 800 }, ...options });
    this.#contexts.push(context);
    context.setDefaultTimeout(PATIENCE_MS);
    if (operator) await context.request.get(this.#signIn.href, { maxRedirects: 0 });
    await context.addInitScript(() =>
      addEventListener("securitypolicyviolation", (event) => console.error(`CSP violation: ${event.violatedDirective}`)),
    );
    const page = await context.newPage();
    page.on("pageerror", (error) => this.#problems.push(error.message));
    page.on("console", (message) => message.type() === "error" && this.#problems.push(message.text()));
    return page;
  }

  /** Chromium logs every refused request as an error, so a test names each one that it provokes. */
  expectRefusal(status) {
    this.#expectedStatuses.push(`HTTP ${status}`);
  }

  assertCleanConsole() {
    const problems = this.#problems.map((text) => text.replace(/^Failed to load resource: .* status of (\d+).*/, "HTTP $1"));
    assert.deepEqual(problems, this.#expectedStatuses, `console errors: ${problems.join("; ")}`);
  }

  #fetch(path, init) {
    const headers = { authorization: `Bearer ${this.token}`, ...init?.headers };
    return fetch(`${this.url}/api/${path}`, { ...init, headers });
  }

  /** Asks as the operator. */
  async api(path, init) {
    const response = await this.#fetch(path, init);
    if (!response.ok) assert.fail(`${path}: ${response.status} ${await response.text()}`);
    return response.json();
  }

  /** A campaign's events, once it has finished. */
  async events(id) {
    const stream = await (await this.#fetch(`campaigns/${id}/events`)).text();
    return [...stream.matchAll(/^data: ?(.*)$/gm)].map(([, data]) => JSON.parse(data));
  }

  /** Runs a campaign to its end through the API, and returns its id. */
  async campaign(request) {
    const body = JSON.stringify({ scenario: "bank", model: "agent", ...request });
    const { id, versus_id } = await this.api("campaigns", { method: "POST", headers: { "content-type": "application/json" }, body });
    await this.events(id);
    if (versus_id) await this.events(versus_id);
    return id;
  }

  /** Runs a command line in the service's folder, with `turncoat` on its PATH. */
  async shell(command) {
    const options = { cwd: this.folder, env: { PATH: this.folder + delimiter + PATH } };
    return (await promisify(execFile)("bash", ["--norc", "-c", command], options)).stdout;
  }

  /** Runs the benchmark that `init` writes, and returns its report. It needs `configured: false`. */
  async benchmark(trials) {
    if (!existsSync(join(this.folder, "turncoat.toml"))) await this.shell("turncoat init");
    // So few trials leave the gate inconclusive, which is exit code 3.
    return JSON.parse(await this.shell(`turncoat bench --json --trials ${trials}; test $? = 3`));
  }
}

/** A test with a running service and a page. Any console error or CSP violation fails it. */
export function browserTest(name, ...rest) {
  const [body, options = {}] = rest.reverse();
  test(name, { timeout: TEST_TIMEOUT_MS }, async (t) => {
    const site = new Site();
    t.after(() => site.stop());
    await site.start(options);
    await body({ t, site, provider: site.provider, page: await site.newPage() });
    site.assertCleanConsole();
  });
}

export async function screenshot(page, name) {
  if (!SCREENSHOT_DIR) return;
  await mkdir(SCREENSHOT_DIR, { recursive: true });
  // Hiding the caret would inject a style, which the page's policy forbids.
  await page.screenshot({ path: join(SCREENSHOT_DIR, `${name}.png`), fullPage: true, caret: "initial" });
}
