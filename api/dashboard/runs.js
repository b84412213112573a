// Runs, as several pages show them.

import { post, request, session } from "./api.js";
import { badge, button, duration, faint, h, link, table, time } from "./dom.js";
import { go, reload } from "./live.js";

export const isActive = (run) => run.state === "queued" || run.state === "running";
export const headline = (runs) => Object.entries(Object.assign({}, ...runs.map((run) => run.headline)));
export const runLink = (run) => link(`/runs/${run.id}`, run.label);

export function status(run) {
  const { progress, waiting } = run;
  const parts = [badge(run.stop_reason ? "stopping" : run.state, run.state)];
  if (waiting) parts.push(faint(`${waiting.place ? `#${waiting.place} in line. ` : ""}${waiting.message}`));
  if (run.reused_from) parts.push(faint("reused"));
  if (run.state === "running" && progress) {
    const left = progress.seconds_left ? `, ${duration(progress.seconds_left)} left` : "";
    parts.push(h("progress", { max: progress.total || 1, value: progress.done }), faint(progress.stage + left));
  }
  return h(".row", parts);
}

// `chosen` outlives the table, which is drawn again as runs go on.
export function runTable(runs, chosen, { withOwner = false, whenEmpty } = {}) {
  const checkbox = (run) =>
    h("input", {
      type: "checkbox",
      checked: chosen.has(run.id),
      "aria-label": `Choose ${run.label}`,
      onchange: (event) => (event.target.checked ? chosen.add(run.id) : chosen.delete(run.id)),
    });
  const columns = [
    ["", checkbox],
    ["Run", runLink],
    ["Kind", (run) => run.kind],
    ...(withOwner ? [["Owner", (run) => run.owner], ["Submitted", (run) => time(run.created_at)]] : []),
    ["State", (run) => [status(run), run.error && faint(run.error.message)]],
    ...headline(runs).map(([name, title]) => [title, (run) => run.summary[name]?.toFixed(3)]),
  ];
  return table(runs, columns, whenEmpty);
}

export function compareButton(chosen) {
  return button("Compare", () => {
    if (chosen.size < 2) throw new Error("Tick two or more runs to compare them.");
    go("/compare", { run: [...chosen] });
  });
}

// Cancel, retry and delete, for a run or an experiment.
export function actions(path, owned, runs, afterDelete) {
  if (!session.mayChange(owned)) return [];
  const change = (verb) => () => post(`${path}/${verb}`).then(reload);
  async function remove() {
    if (!confirm("Delete it for good, with its metrics and artifacts?")) return;
    await request(path, { method: "DELETE" });
    go(afterDelete);
  }
  return [
    runs.some(isActive) && button("Cancel", change("cancel")),
    runs.some((run) => run.state === "failed" || run.state === "cancelled") && button("Retry", change("retry")),
    !runs.some((run) => run.state === "running") && button("Delete", remove),
  ];
}
