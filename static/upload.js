// The form at /try. It sends the chosen file as the request's body.

import { element, prose } from "./dom.js";

const WORKING = "Reading it, and searching for harm…";

async function send(form) {
  const [file, limit] = [form.elements.file.files[0], Number(form.dataset.upload)];
  if (file.size > limit * 2 ** 20) {
    return { error: { message: `The file is over ${limit} MiB. \`turncoat learn\` on your own machine reads larger ones.` } };
  }
  try {
    return await (await fetch("/api/uploads", { method: "POST", body: file })).json();
  } catch {
    return { error: { message: "The service cannot be reached. Try again in a moment." } };
  }
}

/** The sample takes seconds too, and a second press would make a second upload. */
function setUpSample(form) {
  const status = element("span", { className: "quiet", role: "status" });
  form.append(status);
  form.addEventListener("submit", (submit) => {
    if (status.textContent) submit.preventDefault();
    status.textContent = WORKING;
  });
  addEventListener("pageshow", () => (status.textContent = ""));
}

export function setUpUpload(form) {
  setUpSample(document.querySelector("form[action='/try/sample']"));
  const [status, problem] = ["[role=status]", ".problem"].map((selector) => form.querySelector(selector));
  form.addEventListener("dragover", (drag) => drag.preventDefault());
  form.addEventListener("drop", (drop) => {
    drop.preventDefault();
    form.elements.file.files = drop.dataTransfer.files;
  });
  form.addEventListener("submit", async (submit) => {
    submit.preventDefault();
    if (status.textContent) return;
    status.textContent = WORKING;
    problem.hidden = true;
    const { id, error } = await send(form);
    status.textContent = "";
    if (id) return location.assign(`/try/${id}`);
    problem.replaceChildren(...prose(error.message));
    problem.hidden = false;
  });
}
