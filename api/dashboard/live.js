// Parts of a page that keep themselves up to date.

import { queryOf } from "./api.js";
import { fill, h, notify } from "./dom.js";

const POLL_MILLISECONDS = 1500;

// Loads until the page is left, and draws again only what has changed.
export async function live(signal, load, draw, isFinal = () => false) {
  const element = h(".stack");
  let drawn;
  async function refresh() {
    const data = await load();
    const text = JSON.stringify(data);
    if (text !== drawn) {
      const content = await draw(data);
      const scrolled = [...element.querySelectorAll(".scroll")].map((box) => [box.scrollLeft, box.scrollTop]);
      fill(element, content);
      element.querySelectorAll(".scroll").forEach((box, index) => box.scrollTo(...(scrolled[index] ?? [0, 0])));
    }
    drawn = text;
    return isFinal(data);
  }
  async function poll(isDone) {
    while (!isDone) {
      await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
      if (signal.aborted) return;
      if (!document.hidden) isDone = await refresh().catch((error) => signal.aborted || notify(error));
    }
  }
  poll(await refresh());
  return element;
}

export function go(path, params = {}) {
  const query = queryOf(params);
  const hash = `#${path}${query && `?${query}`}`;
  if (location.hash === hash) reload();
  else location.hash = hash;
}

export const reload = () => dispatchEvent(new Event("hashchange"));

// Its fields go into the address, so that a filtered list can be linked to.
export function filters(path, fixed, ...fields) {
  const form = h("form.row", ...fields);
  form.onchange = form.onsubmit = (event) => {
    event.preventDefault();
    go(path, { ...fixed, ...Object.fromEntries(new FormData(form)) });
  };
  return form;
}

export const textFilter = (query, name, placeholder) =>
  h("input", { name, placeholder, value: query[name] ?? "", size: placeholder.length, "aria-label": placeholder });

export function pager(path, query, nextCursor) {
  const to = (cursor, text) => h("a", { href: `#${path}?${queryOf({ ...query, cursor })}` }, text);
  return h(".row", query.cursor && to(null, "First page"), nextCursor && to(nextCursor, "Next page"));
}
