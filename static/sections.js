// Keeps a report's open sections in the address, so that links, filters and Back keep them too.

import { all, element, keepInAddress, withParameter } from "./dom.js";

export function keepSectionsInAddress() {
  const sections = all("details[data-section]");
  const openIds = () => sections.filter((section) => section.open).map((section) => section.id).join(",");
  for (const section of sections) {
    section.addEventListener("toggle", () => {
      keepInAddress("open", openIds());
      for (const link of all("a[data-keeps-view]")) link.href = withParameter(link.href, "open", openIds());
    });
  }
  // A form that is sent with GET replaces the whole query, so it takes the rest along.
  for (const form of all("form[data-keeps-view]")) {
    form.addEventListener("submit", () => {
      all("[data-carried]", form).forEach((input) => input.remove());
      for (const [name, value] of new URLSearchParams(location.search)) {
        if (form.elements[name] || name.startsWith("page.")) continue;
        const input = element("input", { type: "hidden", name, value });
        input.dataset.carried = "";
        form.append(input);
      }
    });
  }
}
