import { download, get } from "../api.js";
import { button, card, faint, h, time } from "../dom.js";
import { go, live } from "../live.js";
import { liveReport } from "../report.js";
import { actions, compareButton, runTable } from "../runs.js";

export async function experimentPage({ id, signal }) {
  const path = `/experiments/${id}`;
  const chosen = new Set();
  let runs;
  function draw(experiment) {
    runs = experiment.runs;
    const buttons = [
      compareButton(chosen),
      button("Metrics as CSV", () => download(`${path}/metrics`, "metrics.csv")),
      button("Edit a copy", () => go("/submit", { copy: experiment.id })),
      actions(path, experiment, runs, "/experiments"),
    ];
    const list = runTable(runs, chosen, { whenEmpty: "Its runs have been deleted." });
    list.classList.add("tall");
    return [
      h(".row", h("h1", experiment.name), faint(`${experiment.owner}, `, time(experiment.created_at)), h(".row.end", buttons)),
      card(null, list),
    ];
  }
  return [await live(signal, () => get(path), draw), await liveReport(signal, path, () => runs)];
}
