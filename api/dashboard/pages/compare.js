import { get } from "../api.js";
import { card, empty, h, literal, shown, table } from "../dom.js";
import { live } from "../live.js";
import { chart } from "../report.js";
import { headline, isActive, runLink } from "../runs.js";

export async function comparePage({ params, signal }) {
  async function draw({ runs, differences, curves }) {
    const columns = (first, format) => [[first, (row) => row.field], ...runs.map((run, index) => [runLink(run), (row) => format(row.values[index])])];
    const last = headline(runs).map(([name, field]) => ({ field, values: runs.map((run) => run.summary[name]) }));
    return [
      card("Settings that differ", table(differences, columns("Setting", literal), "Their specs are the same.")),
      card("Curves", curves.chart ? await chart(curves.chart, curves.name) : empty("There are no metrics yet.")),
      last.length > 0 && card("Last values", table(last, columns("Metric", shown))),
    ];
  }
  const load = () => get("/comparison", { run: params.getAll("run") });
  return [h("h1", "Comparison"), await live(signal, load, draw, ({ runs }) => !runs.some(isActive))];
}
