import { download, get } from "../api.js";
import { button, card, empty, faint, h, link, literal, pairs, shown, size, table, time } from "../dom.js";
import { live } from "../live.js";
import { liveReport } from "../report.js";
import { actions, headline, isActive, status } from "../runs.js";
import { examplesTab } from "./examples.js";

const TABS = {
  results: ({ signal, path, current }) => liveReport(signal, path, () => [current()]),
  examples: examplesTab,
  log: logTab,
  spec: specTab,
  artifacts: artifactsTab,
};

export async function runPage({ id, query, signal }) {
  const path = `/runs/${id}`;
  let current;
  const head = await live(signal, () => get(path), (run) => drawHead(path, (current = run)));
  const tab = Object.hasOwn(TABS, query.tab) ? query.tab : "results";
  const item = (name) =>
    h("a", { href: `#${path}?tab=${name}`, ...(name === tab && { "aria-current": "page" }) }, name[0].toUpperCase() + name.slice(1));
  return [head, h("nav", Object.keys(TABS).map(item)), await TABS[tab]({ signal, path, query, current: () => current })];
}

function drawHead(path, run) {
  const experiment = `/experiments/${run.experiment_id}`;
  const figures = headline([run]).map(([name, title]) => h("div", faint(title), h(".number", run.summary[name].toFixed(3))));
  return [
    h(".row", h("h1", run.label), status(run), h(".row.end", actions(path, run, [run], experiment))),
    h(
      ".row",
      faint(`${run.kind} by ${run.owner}, `, time(run.created_at)),
      h("code", run.id),
      link(experiment, "Its experiment"),
      run.parent_id && link(`/runs/${run.parent_id}`, "The run it builds on"),
      run.reused_from && link(`/runs/${run.reused_from}`, "The run whose result it took"),
    ),
    run.error && h(".error", h("strong", `${run.error.code}: `), run.error.message),
    figures.length > 0 && card(null, h(".figures", figures)),
  ];
}

function logTab({ signal, path, current }) {
  const lines = [];
  let cursor;
  async function load() {
    for (let page; !page || page.next_cursor; ) {
      page = await get(`${path}/logs`, { cursor });
      page.lines.forEach((line) => lines.push(line));
      cursor = page.end_cursor;
    }
    return lines.length;
  }
  const draw = (count) => card(null, count ? h("pre", lines.join("\n")) : empty(isActive(current()) ? "Nothing has been logged yet." : "Nothing was logged."));
  return live(signal, load, draw);
}

const flattened = (value, prefix = "") =>
  Object.entries(value).flatMap(([key, inner]) =>
    inner?.constructor === Object && Object.keys(inner).length ? flattened(inner, `${prefix}${key}.`) : [[prefix + key, literal(inner)]],
  );

async function specTab({ path, current }) {
  const { spec, environment, summary } = current();
  const attempts = table(
    (await get(`${path}/attempts`)).items,
    [
      ["#", (each) => each.number],
      ["Worker", (each) => each.worker],
      ["Started", (each) => time(each.started_at)],
      ["Outcome", (each) => [each.outcome ?? "running", each.message && faint(`: ${each.message}`)]],
    ],
    "No process has been started for it.",
  );
  const metrics = Object.keys(summary).sort().map((name) => [name, shown(summary[name])]);
  return h(
    ".columns",
    card("Resolved spec", pairs(flattened(spec))),
    h(".stack", card("Attempts", attempts), environment && card("Environment", pairs(Object.entries(environment))), metrics.length > 0 && card("Last values", pairs(metrics))),
  );
}

function artifactsTab({ signal, path }) {
  const save = (file) => () => download(`${path}/artifacts/${encodeURIComponent(file.path)}`, file.path.split("/").pop());
  const columns = [
    ["Path", (file) => button(file.path, save(file), ".link")],
    ["Size", (file) => size(file.size)],
    ["SHA-256", (file) => h("code", { title: file.sha256 }, file.sha256.slice(0, 12))],
  ];
  const inOrder = (files) => files.sort((a, b) => a.path.localeCompare(b.path, "en", { numeric: true }));
  return live(signal, () => get(`${path}/artifacts`), ({ items }) => card(null, table(inOrder(items), columns, "Nothing has been saved yet.")));
}
