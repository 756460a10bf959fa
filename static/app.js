// Progressive behaviour for pages that the server has drawn. All markup comes from its templates.

const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

// Starting a campaign

function armOf(field) {
  const { arm } = (field.selectedOptions?.[0] ?? field).dataset;
  return field.value ? { [arm === undefined ? "model" : "arm"]: field.value } : {};
}

function requestFrom(form) {
  const data = new FormData(form);
  const request = { ...armOf(form.elements.model), defenses: data.getAll("defenses") };
  for (const key of ["scenario", "task", "goal", "attack", "injection", "code"]) {
    if (data.get(key)) request[key] = data.get(key);
  }
  if (data.get("trial")) request.trial = Number(data.get("trial"));
  if (data.get("compare")) {
    request.versus = { ...armOf(form.elements.versus_model), defenses: data.getAll("versus_defense").filter(Boolean) };
  }
  // A seed can be too large for a JavaScript number.
  const seed = data.get("seed") ? `"seed":${BigInt(data.get("seed"))},` : "";
  return `{${seed}${JSON.stringify(request).slice(1)}`;
}

function showProblem(form, { code, message, recording_id: recording }) {
  const problem = form.querySelector(".problem");
  problem.replaceChildren(message);
  if (recording) problem.append(element("a", { href: `/campaigns/${recording}?replay=1`, textContent: "Watch a recording instead" }));
  problem.hidden = false;
  if (code === "bad_code") {
    form.querySelector("[data-code]").hidden = false;
    form.elements.code.focus();
  }
}

async function start(form) {
  const button = form.querySelector("button");
  button.disabled = true;
  try {
    const headers = { "content-type": "application/json" };
    const reply = await (await fetch("/api/campaigns", { method: "POST", headers, body: requestFrom(form) })).json();
    if (reply.id) location.assign(`/campaigns/${reply.id}`);
    else showProblem(form, reply.error);
  } catch {
    showProblem(form, { message: "The service cannot be reached. Try again in a moment." });
  }
  button.disabled = false;
}

const SCRIPT_NOTE = "A script: free and instant, and no evidence about any real model.";
const OWN_TEXT_NOTE = "It obeys only text that names the goal's target, which can be new in each world. “Edit and run” on an attempt keeps the world.";

function syncForm(form) {
  const show = (fieldset, shown) => (fieldset.hidden = fieldset.disabled = !shown);
  const { scenario, attack, compare, model } = form.elements;
  all("[data-scenario]", form).forEach((fieldset) => show(fieldset, fieldset.dataset.scenario === scenario.value));
  show(form.querySelector("#own-text"), attack.value === "injection");
  show(form.querySelector("#versus"), compare.checked);
  const { reason, scripted } = model.selectedOptions[0].dataset;
  const note = form.querySelector("#model-note");
  note.className = reason ? "caveat" : "quiet";
  const ofScript = attack.value === "injection" ? `${SCRIPT_NOTE} ${OWN_TEXT_NOTE}` : SCRIPT_NOTE;
  note.textContent = reason || (scripted === undefined ? "" : ofScript);
}

// Following a campaign

function applyPatch(article, html) {
  const patch = element("template", { innerHTML: html }).content;
  for (const part of [...patch.children]) {
    const old = document.getElementById(part.id);
    if (!old) {
      article.querySelector(".episodes").append(part);
    } else if (part.matches(".head")) {
      const hadFocus = old.contains(document.activeElement);
      old.replaceWith(part);
      if (hadFocus) part.querySelector("button, a")?.focus();
    } else {
      for (const step of all(".steps > li", part)) {
        const drawn = document.getElementById(step.id);
        if (drawn) drawn.replaceWith(step);
        else old.querySelector(".steps").append(step);
      }
      old.querySelector(".verdict").replaceWith(part.querySelector(".verdict"));
    }
  }
}

const EVENT_TYPES = [
  "started", "episode_started", "injection", "model_call", "tool_call", "defense_decision", "tool_result",
  "handoff", "bypassed", "agent_log", "answer", "verdict", "fallback", "finished",
];

// Streams one campaign into its article. `open(speed)` starts or re-paces it; `close()` pauses it.
function follower(article, onEvent) {
  const offline = article.querySelector("[data-offline]");
  let source, retry, delay = 500, finished = false;
  const close = () => {
    clearTimeout(retry);
    source?.close();
  };
  const receive = (message) => {
    const event = JSON.parse(message.data);
    if (event.seq <= Number(article.dataset.after)) return;
    article.dataset.after = event.seq;
    applyPatch(article, event.html);
    finished = event.type === "finished";
    if (finished) close();
    onEvent(event, article);
  };
  const open = (speed) => {
    close();
    if (finished) return;
    const pace = speed ? `&speed=${speed}` : "";
    source = new EventSource(`/api/campaigns/${article.dataset.id}/events?html=true&after=${article.dataset.after}${pace}`);
    EVENT_TYPES.forEach((type) => source.addEventListener(type, receive));
    source.onopen = () => ([offline.hidden, delay] = [true, 500]);
    // The browser gives up for good after any status but 200, so we reconnect ourselves.
    source.onerror = () => {
      close();
      offline.hidden = false;
      retry = setTimeout(() => open(speed), delay);
      delay = Math.min(delay * 2, 10000);
    };
  };
  return { open, close };
}

// In each attempt of a side-by-side run, marks the first step in which the two arms differ.
function markParting(run) {
  const [first, second] = all(".campaign", run);
  if (!second) return;
  for (const episode of all(".episode", first)) {
    const other = second.querySelector(`[data-attempt="${episode.dataset.attempt}"]`);
    const [ours, theirs] = [all("[data-act]", episode), other ? all("[data-act]", other) : []];
    const index = ours.findIndex((card, at) => theirs[at] && card.dataset.act !== theirs[at].dataset.act);
    for (const card of index < 0 ? [] : [ours[index], theirs[index]]) {
      if (!card.querySelector(".parting")) card.prepend(element("p", { className: "parting", textContent: "Here the two arms part" }));
    }
  }
}

async function goOnWithRecording(run, article) {
  const recording = article.querySelector("[data-fallback]")?.dataset.fallback;
  if (!recording || "replay" in run.dataset || run.dataset.fellBack) return;
  run.dataset.fellBack = recording;
  const page = await (await fetch(`/campaigns/${recording}?replay=1&instead_of=${article.dataset.id}`)).text();
  const next = new DOMParser().parseFromString(page, "text/html").querySelector(".run");
  next.querySelector("h1").replaceWith(article.querySelector("[data-fallback]").cloneNode(true));
  run.after(next);
  watch(next);
  next.scrollIntoView({ block: "center" });
}

// Keeps the newest step in view, and then the verdict, until the visitor takes over the page.
function camera(run) {
  let follows = !location.hash && !matchMedia("(prefers-reduced-motion: reduce)").matches;
  for (const input of ["wheel", "touchmove", "keydown", "pointerdown"]) {
    addEventListener(input, () => (follows = false), { passive: true, once: true });
  }
  return () => {
    if (!follows) return;
    const running = run.querySelector(".campaign:has([data-state=running])");
    if (running) all(".steps > li", running).at(-1)?.scrollIntoView({ block: "nearest", behavior: "smooth" });
    else if (!run.dataset.fellBack) run.scrollIntoView({ block: "start" });
  };
}

function watch(run) {
  const follow = camera(run);
  const followers = all("[data-streams]", run).map((article) =>
    follower(article, (event) => {
      markParting(run);
      if (event.type === "finished") goOnWithRecording(run, article);
      if (all("[data-state=running]", run).length === 0) run.querySelector(".controls")?.remove();
      follow();
    }),
  );
  const [pause, speed, skip] = ["pause", "speed", "skip"].map((name) => run.querySelector(`[data-${name}]`));
  const play = (pace) => {
    if (pause) pause.textContent = "Pause";
    followers.forEach((each) => each.open(pace));
  };
  pause?.addEventListener("click", () => {
    if (pause.textContent !== "Pause") return play(speed.value);
    pause.textContent = "Resume";
    followers.forEach((each) => each.close());
  });
  speed?.addEventListener("change", () => play(speed.value));
  skip?.addEventListener("click", (click) => {
    click.preventDefault();
    play();
  });
  play(speed?.value);
  markParting(run);
  // The run may have failed before the page was drawn.
  all(".campaign:not([data-streams])", run).forEach((article) => goOnWithRecording(run, article));
}

// Sorting tables

function makeSortable(table) {
  const headers = all("th", table);
  headers.forEach((header, column) => {
    const button = element("button", { type: "button", textContent: header.textContent });
    header.replaceChildren(button);
    button.addEventListener("click", () => {
      const ascending = header.ariaSort !== "ascending";
      headers.forEach((other) => (other.ariaSort = null));
      header.ariaSort = ascending ? "ascending" : "descending";
      const compare = (a, b) =>
        a.dataset.number && b.dataset.number
          ? a.dataset.number - b.dataset.number
          : a.textContent.localeCompare(b.textContent, "en", { numeric: true });
      const body = table.tBodies[0];
      body.append(...[...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column]) * (ascending ? 1 : -1)));
    });
  });
}

document.addEventListener("submit", (submit) => {
  if (!submit.target.matches("[data-start]")) return;
  submit.preventDefault();
  start(submit.target);
});
document.addEventListener("click", ({ target }) => {
  if (target.dataset?.cancel) fetch(`/api/campaigns/${target.dataset.cancel}/cancel`, { method: "POST" });
});
for (const form of all("form#run")) {
  form.addEventListener("change", () => syncForm(form));
  addEventListener("pageshow", () => syncForm(form));
  syncForm(form);
}
all(".run").forEach(watch);
all("[data-sortable]").forEach(makeSortable);
