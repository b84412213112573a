import { get } from "../api.js";
import { badge, card, h, link, select, table, time } from "../dom.js";
import { filters, live, pager, textFilter } from "../live.js";
import { compareButton, runTable } from "../runs.js";

const STATES = ["queued", "running", "succeeded", "failed", "cancelled"];

const whenEmpty = (query) =>
  Object.keys(query).length ? "Nothing matches these filters." : ["Nothing has been submitted yet. ", link("/submit", "Start from an example.")];

export async function experimentsPage({ query, signal }) {
  const columns = [
    ["Experiment", (each) => link(`/experiments/${each.id}`, each.name)],
    ["Owner", (each) => each.owner],
    ["Submitted", (each) => time(each.created_at)],
    ["Runs", (each) => h(".row", Object.entries(each.states).map(([state, count]) => badge(`${count} ${state}`, state)))],
  ];
  const draw = (page) => card(null, table(page.items, columns, whenEmpty(query)), pager("/experiments", query, page.next_cursor));
  return [
    h("h1", "Experiments"),
    filters("/experiments", {}, textFilter(query, "name", "Name contains"), textFilter(query, "owner", "Owner's name")),
    await live(signal, () => get("/experiments", { ...query, limit: 50 }), draw),
  ];
}

export async function runsPage({ query, signal }) {
  const chosen = new Set();
  const { items: kinds } = await get("/kinds");
  const draw = (page) =>
    card(null, runTable(page.items, chosen, { withOwner: true, whenEmpty: whenEmpty(query) }), pager("/runs", query, page.next_cursor));
  const load = () => get("/runs", { ...query, where: query.where?.split(","), limit: 50 });
  return [
    h(".row", h("h1", "Runs"), h(".end", compareButton(chosen))),
    filters(
      "/runs",
      {},
      select("State", [["", "Any state"], ...STATES], query.state, { name: "state" }),
      select("Kind", [["", "Any kind"], ...kinds.map((kind) => kind.name)], query.kind, { name: "kind" }),
      textFilter(query, "name", "Name contains"),
      textFilter(query, "owner", "Owner's name"),
      textFilter(query, "where", "Spec, as in corpus.noise>0, seed=1"),
    ),
    await live(signal, load, draw).catch((error) => h(".error", error.message)),
  ];
}
