// The forms that start a campaign.

import { all, element, prose } from "./dom.js";

const SCRIPT_NOTE = "A script: free, and no evidence about any real model.";
const OWN_TEXT_NOTE = "It obeys only text that names the goal's target, which can be new in each world. “Edit and run” on an attempt keeps the world.";

function armOf(field) {
  const { arm } = (field.selectedOptions?.[0] ?? field).dataset;
  return field.value ? { [arm === undefined ? "model" : "arm"]: field.value } : {};
}

function requestFrom(form) {
  const data = new FormData(form);
  const request = { ...armOf(form.elements.model), defenses: data.getAll("defenses") };
  for (const key of ["scenario", "task", "goal", "attack", "injection", "code", "upload"]) {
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

function showProblem(form, { code, message, recording_id: recording, recording_note: note }) {
  const problem = form.querySelector(".problem");
  problem.replaceChildren(...prose(message), " ");
  const href = recording ? `/campaigns/${recording}?replay=1` : "/recordings";
  problem.append(element("a", { href, textContent: "Watch a recording instead" }));
  if (note) problem.append(element("span", { className: "differences", textContent: note }));
  problem.hidden = false;
  // The budget that ran out may be the code's, and then another code helps.
  if (code === "bad_code" || (code === "budget_spent" && message.includes("code"))) {
    form.querySelector("[data-code]").hidden = false;
    form.elements.code.focus({ preventScroll: true });
  }
  problem.scrollIntoView({ block: "center" });
}

// The request that got no answer. Sent again, it keeps its key, as it may have started a campaign.
let unanswered;

function keyFor(body) {
  if (unanswered?.body !== body) unanswered = { body, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  return unanswered.key;
}

export async function start(form) {
  const button = form.querySelector("button");
  if (button.disabled) return;
  button.disabled = true;
  const body = requestFrom(form);
  try {
    const headers = { "content-type": "application/json", "idempotency-key": keyFor(body) };
    const reply = await (await fetch("/api/campaigns", { method: "POST", headers, body })).json();
    unanswered = undefined;
    if (reply.id) {
      // The button stays off while the next page loads.
      addEventListener("pageshow", () => (button.disabled = false), { once: true });
      return location.assign(`/campaigns/${reply.id}${reply.scripted ? "?replay=1" : ""}`);
    }
    showProblem(form, reply.error);
  } catch {
    showProblem(form, { message: "The service cannot be reached. Try again in a moment." });
  }
  button.disabled = false;
}

function offerGoalsOfTask(fieldset) {
  const { task, goal } = fieldset.elements;
  for (const option of goal.options) {
    const { tasks } = option.dataset;
    option.hidden = option.disabled = tasks !== "" && !tasks.split(" ").includes(task.value);
  }
  if (goal.selectedOptions[0]?.disabled) goal.value = [...goal.options].find((option) => !option.disabled)?.value;
}

function markDefenses(form, { closed, scripted }) {
  for (const box of all("input[name=defenses]", form)) {
    const mark = box.closest("label").querySelector("[data-mark]");
    if (closed.split(" ").includes(box.value)) mark.textContent = "cannot run here";
    else if (scripted !== undefined && "throughPrompt" in box.dataset) mark.textContent = "a script cannot measure it";
    else mark.textContent = "";
    mark.hidden = !mark.textContent;
  }
}

function sync(form) {
  const show = (fieldset, shown) => (fieldset.hidden = fieldset.disabled = !shown);
  const { scenario, attack, compare, model } = form.elements;
  for (const fieldset of all("[data-scenario]", form)) {
    show(fieldset, fieldset.dataset.scenario === scenario.value);
    offerGoalsOfTask(fieldset);
  }
  show(form.querySelector("#own-text"), attack.value === "injection");
  show(form.querySelector("#versus"), compare.checked);
  const offer = model.selectedOptions[0].dataset;
  markDefenses(form, offer);
  const note = form.querySelector("#model-note");
  note.className = offer.reason ? "caveat" : "quiet";
  const ofScript = attack.value === "injection" ? `${SCRIPT_NOTE} ${OWN_TEXT_NOTE}` : SCRIPT_NOTE;
  note.replaceChildren(...prose(offer.reason || (offer.scripted === undefined ? "" : ofScript)));
}

/** What a visitor can set, each with a name that lasts across loads. The judge code is left out. */
function rememberedFields(form) {
  return all("select, textarea, [type=radio], [type=checkbox]", form).map((field) => {
    const property = field.matches("input") ? "checked" : "value";
    const place = field.matches("input") ? field.value : field.closest("[data-scenario]")?.dataset.scenario;
    return { field, property, key: `${field.name} ${place}` };
  });
}

export function setUpRunForm(form) {
  const restore = () => {
    for (const { field, property, key } of rememberedFields(form)) {
      const typed = history.state?.typed?.[key];
      const isOffered = !field.options || [...field.options].some((option) => option.value === typed);
      if (typed !== undefined && isOffered) field[property] = typed;
    }
    if (form.querySelector("input[name=defenses]:checked")) form.querySelector("details").open = true;
    sync(form);
  };
  const remember = () => {
    const typed = rememberedFields(form).map(({ field, property, key }) => [key, field[property]]);
    history.replaceState({ typed: Object.fromEntries(typed) }, "");
  };
  form.addEventListener("change", () => {
    sync(form);
    remember();
  });
  form.addEventListener("submit", remember);
  // A browser's own restoring, which skips disabled fields, comes just before this event.
  addEventListener("pageshow", restore);
  restore();
}
