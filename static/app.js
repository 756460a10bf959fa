// Progressive behaviour for pages that the server has drawn. All markup comes from its templates.

import { all } from "./dom.js";
import { setUpRunForm, start } from "./form.js";
import { watch } from "./run.js";
import { keepSectionsInAddress } from "./sections.js";
import { lightUpSources } from "./sources.js";
import { setUpUpload } from "./upload.js";

async function copyCommand(button) {
  const command = button.closest("details").querySelector("[data-command]");
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    // A page that is served without HTTPS has no clipboard.
    getSelection().selectAllChildren(command);
    button.textContent = "Selected: now press your copy keys";
  }
}

// These two can arrive in a stream, so the document listens for them.
document.addEventListener("submit", (submit) => {
  if (!submit.target.matches("[data-start]")) return;
  submit.preventDefault();
  start(submit.target);
});
document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-copy]")) copyCommand(target);
});
all("form#run").forEach(setUpRunForm);
all(".run").forEach(watch);
all("[data-upload]").forEach(setUpUpload);
keepSectionsInAddress();
lightUpSources();
