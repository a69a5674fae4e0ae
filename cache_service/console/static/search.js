// A list with a search box. The search and the page are kept, so Back returns to them.

import { el, kept, panel } from "./dom.js";

/** `render(place, go)` draws one page. `place` has the `search`, and whatever `go` added. */
export async function searchable(name, hint, render) {
  const view = panel(async (place) => {
    const content = await render(place, (changes) => view.show({ ...place, ...changes }));
    kept.set(name, place);
    return content;
  });
  const first = kept.get(name, { search: "" });
  const named = { placeholder: hint, "aria-label": hint, value: first.search };
  const input = el("input", { type: "search", maxlength: 200, ...named });
  const onsubmit = () => view.show({ search: input.value });
  const form = el("form", { class: "row", onsubmit }, input, el("button", {}, "Search"));
  return el("div", { class: "stack" }, form, await view.show(first));
}
