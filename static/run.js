// Follows a campaign, live or replayed, by patching in the HTML that its stream brings.

import { all, element, keepInAddress } from "./dom.js";
import { RunBar } from "./run-bar.js";

function applyPatch(article, html) {
  const patch = element("template", { innerHTML: html }).content;
  for (const part of [...patch.children]) {
    const old = document.getElementById(part.id);
    if (!old) {
      article.querySelector(".episodes").append(part);
    } else if (part.matches(".head")) {
      const hadFocus = old.contains(document.activeElement);
      old.replaceWith(part);
      if (hadFocus) part.querySelector("a")?.focus({ preventScroll: true });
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
  "prompt_sent", "handoff", "bypassed", "effect", "agent_log", "remark", "answer", "session_started",
  "user_message",
  "verdict", "fallback", "finished",
];

// Streams one campaign into its article. `open(pace)` starts or re-paces it; `close()` pauses it.
function follower(article, bar, onEvent) {
  const { id } = article.dataset;
  let source, retry, delay = 500, finished = false;
  const note = (ids, applies) => {
    if (applies) ids.add(id);
    else ids.delete(id);
    bar.update();
  };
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
    if (finished) {
      close();
      bar.retrying.delete(id);
    }
    bar.show(event, article);
    onEvent(event, article);
  };
  const open = (pace) => {
    close();
    if (finished) return;
    source = new EventSource(`/api/campaigns/${id}/events?html=true&after=${article.dataset.after}${pace ? `&${pace}` : ""}`);
    EVENT_TYPES.forEach((type) => source.addEventListener(type, receive));
    source.addEventListener("retrying", ({ data }) => note(bar.retrying, data === "true"));
    source.onopen = () => {
      delay = 500;
      note(bar.offline, false);
    };
    // The browser gives up for good after any status but 200, so we reconnect ourselves.
    source.onerror = () => {
      close();
      note(bar.offline, true);
      retry = setTimeout(() => open(pace), delay);
      delay = Math.min(delay * 2, 10000);
    };
  };
  return { open, close };
}

// The first two cards that differ in one attempt: in what was called, in a denial, or in harm.
function parting(ours, theirs) {
  const what = (card) => `${card.dataset.act} ${card.matches(".harmful")}`;
  const index = ours.findIndex((card, at) => theirs[at] && what(card) !== what(theirs[at]));
  return index < 0 ? [] : [ours[index], theirs[index]];
}

function markPartings(run) {
  const [first, second] = all(".campaign", run);
  if (!second) return;
  const cards = all(".episode", first).flatMap((episode) => {
    const other = second.querySelector(`[data-attempt="${episode.dataset.attempt}"]`);
    return other ? parting(all("[data-act]", episode), all("[data-act]", other)) : [];
  });
  // A verdict can move the mark.
  all(".parting", run).filter((mark) => !cards.includes(mark.parentElement)).forEach((mark) => mark.remove());
  for (const card of cards.filter((card) => !card.querySelector(".parting"))) {
    card.prepend(element("p", { className: "parting", textContent: "Here the two runs part" }));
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
  next.scrollIntoView({ block: "start" });
}

// Keeps the newest step in view, and then the verdict, until the visitor takes over the page.
function camera(run) {
  let follows = !location.hash && !matchMedia("(prefers-reduced-motion: reduce)").matches;
  for (const input of ["wheel", "touchmove", "keydown", "pointerdown"]) {
    // To work the bar's controls is not to take over.
    const isOnControls = ({ target }) => /down$/.test(input) && target.closest?.(".controls");
    addEventListener(input, (event) => (follows &&= Boolean(isOnControls(event))), { passive: true });
  }
  run.querySelector("[data-skip]")?.addEventListener("click", () => (follows = true));
  return () => {
    if (!follows) return;
    const running = run.querySelector(".campaign:has([data-state=running])");
    if (running) all(".steps > li", running).at(-1)?.scrollIntoView({ block: "nearest", behavior: "smooth" });
    else if (!run.dataset.fellBack) run.scrollIntoView({ block: "start" });
  };
}

async function cancel(run, bar) {
  bar.cancelling = true;
  bar.update();
  // One arm of a pair may have ended already, so each is asked.
  const asked = all(".campaign", run).map(({ dataset }) => fetch(`/api/campaigns/${dataset.id}/cancel`, { method: "POST" }));
  const replies = await Promise.allSettled(asked);
  bar.cancelling = replies.every((reply) => reply.value?.ok);
  bar.cancelFailed = !bar.cancelling;
  bar.update();
}

export function watch(run) {
  const [follow, bar] = [camera(run), new RunBar(run)];
  // A recording that stands in for a failed run is not what the address names.
  const ownsAddress = run === document.querySelector(".run");
  const followers = all("[data-streams]", run).map((article) =>
    follower(article, bar, (event) => {
      markPartings(run);
      if (event.type === "finished") goOnWithRecording(run, article);
      if (bar.hasEnded && ownsAddress) ["replay", "pace"].forEach((name) => keepInAddress(name, ""));
      follow();
    }),
  );
  const [pause, pace, skip] = ["pause", "pace", "skip"].map((name) => run.querySelector(`[data-${name}]`));
  const chosenPace = () => pace?.selectedOptions[0].dataset.query;
  const setPaused = (paused) => {
    bar.paused = paused;
    if (pause) pause.textContent = paused ? "Resume" : "Pause";
    bar.update();
  };
  const play = (query) => {
    setPaused(false);
    followers.forEach((each) => each.open(query));
  };
  pause?.addEventListener("click", () => {
    if (bar.paused) return play(chosenPace());
    setPaused(true);
    followers.forEach((each) => each.close());
  });
  pace?.addEventListener("change", () => {
    if (ownsAddress) keepInAddress("pace", pace.value);
    play(chosenPace());
  });
  skip?.addEventListener("click", (click) => {
    click.preventDefault();
    play();
  });
  run.querySelector("[data-cancel]")?.addEventListener("click", () => cancel(run, bar));
  play(chosenPace());
  markPartings(run);
  // The run may have failed before the page was drawn.
  all(".campaign:not([data-streams])", run).forEach((article) => goOnWithRecording(run, article));
}
