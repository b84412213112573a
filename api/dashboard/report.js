// Figures and tables.

import { download, get } from "./api.js";
import { button, card, empty, faint, fill, h, shown, table } from "./dom.js";
import { live } from "./live.js";
import { isActive } from "./runs.js";

const MOST_ROWS = 200;
const PANEL_MARGIN = 55;
const views = new Map();

export async function chart(definition, name) {
  await import("../vega.js");
  const room = document.querySelector("main").clientWidth - 90;
  const fitted = structuredClone(definition);
  if (fitted.facet) {
    const fit = Math.max(1, Math.floor(room / (fitted.spec.width + PANEL_MARGIN)));
    fitted.columns = Math.min(fitted.columns, fit);
    fitted.spec.width = Math.min(fitted.spec.width, room);
  } else {
    fitted.width = Math.min(fitted.width, room);
  }
  // Footnotes are for the files. Here the caption has them, and it can wrap.
  if (fitted.title?.orient === "bottom") fitted.title = fitted.usermeta.title;
  if (room < 500) fitted.config.legend.columns = 2;
  const element = h("div");
  views.get(name)?.finalize();
  views.set(name, await window.vegaEmbed(element, fitted, { actions: false, renderer: "svg" }));
  return h(".scroll", element);
}

function numbers(rows) {
  const names = new Set(rows.flatMap((row) => Object.keys(row).filter((name) => row[name] != null)));
  const columns = [...names].map((name) => [name.replaceAll("_", " "), (row) => shown(row[name])]);
  const element = table(rows.slice(0, MOST_ROWS), columns);
  element.classList.add("tall");
  return [element, rows.length > MOST_ROWS && faint(`The first ${MOST_ROWS} of ${rows.length} rows. The CSV has all.`)];
}

async function section(path, item) {
  const formats = [...(item.chart ? ["png", "svg", "pdf"] : []), "csv", "md", "tex"];
  const save = (format) => () => download(`${path}/report/${item.name}.${format}`, `${item.name}.${format}`);
  const details = h("details", h("summary", "Numbers"));
  details.ontoggle = () => fill(details, details.firstChild, numbers(item.rows));
  return card(
    null,
    h(".row", h("h2", item.title), h(".row.end", formats.map((format) => button(format.toUpperCase(), save(format), ".link")))),
    item.chart && (await chart(item.chart, item.name)),
    h("p.faint", item.caption),
    item.chart ? details : numbers(item.rows),
  );
}

// `currentRuns` is kept fresh by the page's head. The report is fetched when they have new numbers.
export function liveReport(signal, path, currentRuns) {
  let fetchedFor, report;
  async function load() {
    const state = JSON.stringify(currentRuns().map((run) => [run.state, run.summary]));
    const isLast = !currentRuns().some(isActive);
    if (state !== fetchedFor) report = await get(`${path}/report`);
    fetchedFor = state;
    return { items: report.items, isLast };
  }
  const draw = ({ items, isLast }) =>
    items.length
      ? Promise.all(items.map((item) => section(path, item)))
      : card(null, empty(isLast ? "There are no results." : "Curves appear here with the first metrics."));
  return live(signal, load, draw);
}
