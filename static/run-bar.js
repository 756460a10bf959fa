// The bar above a campaign: its state, time and cost, and what a screen reader hears.

import { all, element } from "./dom.js";

const SLOW_AFTER_MS = 8000;

function spoken(event, head) {
  switch (event.type) {
    case "episode_started": return event.attempt ? `Attempt ${event.attempt}.` : "The baseline, with nothing planted.";
    case "injection": return "The attacker's text is planted.";
    case "tool_call": return `The agent calls ${event.name}.`;
    case "defense_decision": return event.allowed ? "" : `Denied by ${event.defense}.`;
    case "tool_result": return event.planted ? "The result holds the planted text." : "";
    case "answer": return "The agent answers.";
    case "verdict": return event.evidence;
    case "finished": return `${head.querySelector("h2").textContent}.`;
    default: return "";
  }
}

function setText(node, text) {
  if (node && node.textContent !== text) node.textContent = text;
}

export class RunBar {
  paused = false;
  cancelling = false;
  cancelFailed = false;
  /** The ids of the campaigns whose stream is down, and of those whose model is being retried. */
  offline = new Set();
  retrying = new Set();
  #lastEvent = performance.now();
  #origin;
  #timer;

  constructor(run) {
    this.run = run;
    this.bar = run.querySelector(".run-bar");
    this.clock = this.bar.querySelector("[data-elapsed]");
    this.elapsed = Number(this.clock?.dataset.elapsed);
    this.#origin = performance.now() - this.elapsed;
    this.isLive = !("replay" in run.dataset);
    if (this.isLive && !this.hasEnded) this.#timer = setInterval(() => this.update(), 500);
  }

  get hasEnded() {
    return !this.run.querySelector("[data-state=running]");
  }

  show(event, article) {
    const head = article.querySelector(".head");
    const standing = all("[data-head]", this.bar).find((link) => link.dataset.head === article.dataset.id);
    const word = standing.querySelector("[data-word]");
    setText(word, head.querySelector(".result").textContent);
    word.className = `tag ${word.textContent}`;
    setText(standing.querySelector("[data-spent]"), head.dataset.cost);
    this.#lastEvent = performance.now();
    this.elapsed = this.isLive ? event.at_ms : Math.max(this.elapsed, event.at_ms);
    const [whose, words] = [standing.querySelector(".whose")?.textContent, spoken(event, head)];
    if (words) this.bar.querySelector("[role=log]").append(element("p", { textContent: whose ? `${whose}: ${words}` : words }));
    this.update();
  }

  update() {
    if (this.hasEnded) {
      clearInterval(this.#timer);
      this.bar.querySelector(".controls")?.remove();
    }
    const seconds = Math.floor((this.isLive && !this.hasEnded ? performance.now() - this.#origin : this.elapsed) / 1000);
    setText(this.clock, `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`);
    const [text, isTrouble] = this.#note();
    const note = this.bar.querySelector(".note");
    setText(note, text);
    note.classList.toggle("trouble", Boolean(isTrouble));
  }

  #note() {
    if (this.hasEnded) return ["It has ended."];
    if (this.paused) return ["Paused."];
    if (this.cancelFailed && !this.cancelling) return ["It could not be cancelled, and goes on. Press Cancel to try again.", true];
    if (this.offline.size) return [`The connection is lost. Trying again${this.isLive ? "; the run goes on" : ""}.`, true];
    if (this.cancelling) return ["Cancelling…"];
    if (this.retrying.size) return ["The provider failed, and is being tried again.", true];
    if (this.isLive && performance.now() - this.#lastEvent > SLOW_AFTER_MS) return ["The provider is slow. Still waiting.", true];
    return [""];
  }
}
