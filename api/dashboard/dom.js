// Building the page. A string always becomes a text node, so users' text is never markup.

export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (name.includes("-")) element.setAttribute(name, value);
      else element[name] = value;
    }
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const link = (path, text) => h("a", { href: `#${path}` }, text);
export const faint = (...text) => h("span.faint", ...text);
export const empty = (...text) => h(".empty", ...text);
export const card = (title, ...body) => h("section.card", title && h("h2", title), ...body);

export function badge(text, style = text) {
  const element = h("span.badge", text);
  if (/^[a-z]+$/.test(style)) element.classList.add(style);
  return element;
}

let noticeTimer;
export function notify(error) {
  const notice = document.querySelector("#notice");
  notice.textContent = error instanceof TypeError ? `The service is not answering (${error.message})` : error.message;
  notice.hidden = false;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.hidden = true), 6000);
}

// It is disabled while its action runs, and a failure is shown.
export function button(text, action, style = "") {
  const element = h(`button${style}`, { type: "button" }, text);
  element.onclick = async () => {
    element.disabled = true;
    await Promise.resolve().then(action).catch(notify);
    element.disabled = false;
  };
  return element;
}

export function select(label, options, value, properties = {}) {
  const items = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  const choices = items.map(([key, text]) => h("option", { value: key, selected: `${key}` === `${value}` }, `${text}`));
  return h("select", { "aria-label": label, ...properties }, choices);
}

// Each column is its heading, and a function from a row to its cell.
export function table(rows, columns, whenEmpty = "Nothing here yet.") {
  if (!rows.length) return empty(whenEmpty);
  const head = h("tr", columns.map(([heading]) => h("th", heading)));
  const body = rows.map((row) => h("tr", columns.map(([, cell]) => h("td", [cell(row)]))));
  return h(".scroll", h("table", h("thead", head), h("tbody", body)));
}

export const pairs = (entries) => h("dl", entries.map(([name, value]) => [h("dt", name), h("dd", [value])]));

export function shown(value) {
  if (value == null) return "";
  if (typeof value === "object") return JSON.stringify(value);
  if (typeof value !== "number" || Number.isInteger(value)) return `${value}`;
  return Math.abs(value) < 0.001 ? value.toExponential(1) : value.toFixed(3);
}

// A setting is shown exactly.
export const literal = (value) => (typeof value === "string" ? value : JSON.stringify(value));

export function duration(seconds) {
  if (seconds == null) return "";
  if (seconds < 100) return `${Math.round(seconds)} s`;
  return seconds < 6000 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export function size(bytes) {
  if (bytes == null) return "";
  const power = Math.min(4, Math.floor(Math.log10(bytes || 1) / 3));
  return `${(bytes / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export const time = (iso) => iso && h("time", new Date(iso).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }));
