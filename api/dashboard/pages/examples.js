// The prompts behind a run's numbers.

import { get } from "../api.js";
import { badge, button, card, empty, faint, h, pairs, select, shown } from "../dom.js";
import { filters, go, pager } from "../live.js";

const LABELS = { memory: "Memory says", context: "The context says", expected: "Expected", produced: "The model answered" };
const IN_HEAD = ["scenario", "set", "attribute"];
const NOT_IN_FOOT = ["prompt", "states", "outcome", "verdict", "probability_parametric", ...IN_HEAD, ...Object.keys(LABELS)];

export async function examplesTab({ path, query, current }) {
  const { tab, step, cursor, ...chosen } = query;
  const where = Object.entries(chosen).map(([column, value]) => `${column}=${value}`);
  const page = await get(`${path}/examples`, { step, cursor, where, limit: 20 });
  if (!page.steps.length) return card(null, await noExamples(current()));
  const choices = Object.entries(page.choices).map(([name, values]) => select(name, [["", `Any ${name}`], ...values], query[name], { name }));
  return [
    filters(path, { tab }, select("Step", page.steps.map((each) => [each, `Step ${each}`]), page.step, { name: "step" }), choices, faint(`${page.total} examples`)),
    page.items.map(example),
    pager(path, query, page.next_cursor),
  ];
}

async function noExamples(run) {
  const next = (await get("/kinds")).items.find((kind) => kind.follow_up && kind.parent_kinds.includes(run.kind));
  if (!next) return empty("There are no examples yet.");
  return empty(h("p", "Examples come from a run that builds on this one."), button(next.follow_up, () => go("/submit", { kind: next.name, parent: run.id })));
}

function example(row) {
  const head = h(
    ".row",
    h("strong", IN_HEAD.map((name) => row[name]).filter(Boolean).join(" · ")),
    row.outcome && badge(row.outcome),
    row.verdict && [faint("The probe says"), badge(row.verdict), faint(`P(parametric) = ${row.probability_parametric?.toFixed(3)}`)],
  );
  const answers = Object.entries(LABELS).filter(([name]) => row[name] != null);
  const rest = Object.entries(row).filter(([name, value]) => value != null && !NOT_IN_FOOT.includes(name));
  return card(
    null,
    head,
    row.prompt && h("pre", String(row.prompt).trim()),
    pairs(answers.map(([name, label]) => [label, String(row[name]).trim()])),
    h("div", faint(rest.map(([name, value]) => `${name.replaceAll("_", " ")}: ${shown(value)}`).join(" · "))),
  );
}
