import { get, post } from "../api.js";
import { button, card, duration, fill, h, select, size, table } from "../dom.js";
import { go } from "../live.js";

const DRAFT_KEY = "knowlab-draft";
const TYPING_PAUSE_MILLISECONDS = 400;

async function firstText(query, examples, kinds) {
  if (query.copy) return JSON.stringify((await get(`/experiments/${encodeURIComponent(query.copy)}`)).submitted, null, 2);
  const kind = kinds.find(({ name }) => name === query.kind);
  if (kind && query.parent) return `runs:\n  - kind: ${kind.name}\n    ${kind.parent_field}: {run: ${JSON.stringify(query.parent)}}\n`;
  return sessionStorage.getItem(DRAFT_KEY) ?? examples[0].text;
}

function faults(error) {
  const each = error.faults ?? [{ message: error.message }];
  return h(".error", each.map(({ pointer, message }) => h("div", pointer && h("code", `${pointer} `), message)));
}

function planCard({ runs }) {
  const columns = [
    ["Run", (run) => run.label],
    ["Time", (run) => duration(run.seconds)],
    ["Storage", (run) => size(run.storage_bytes)],
    ["Estimated from", (run) => run.basis],
  ];
  const list = table(runs, columns);
  list.classList.add("tall");
  return card(`The spec is valid: ${runs.length} ${runs.length === 1 ? "run" : "runs"}`, list);
}

async function previewCard(body, labels, run = 0) {
  const preview = await post("/previews", { body, params: { run, documents: 2 } });
  const onchange = async (event) => element.replaceWith(await previewCard(body, labels, event.target.value));
  const columns = [
    ["Scenario", (question) => question.scenario],
    ["Prompt", (question) => question.prompt],
    ["Memory", (question) => question.memory],
    ["Context", (question) => question.context],
  ];
  const element = card(
    "Corpus preview",
    labels.length > 1 && select("Run to preview", [...labels.entries()], run, { onchange }),
    h("p.faint", `${preview.documents_per_step} documents and ${preview.tokens_per_step} tokens a step, from a vocabulary of ${preview.vocabulary_size}.`),
    preview.documents.map((text) => h("p", text)),
    h("details", h("summary", "Questions"), table(preview.questions, columns)),
  );
  return element;
}

export async function submitPage({ query }) {
  const [{ items: examples }, { items: kinds }] = await Promise.all([get("/example-specs"), get("/kinds")]);
  const hasPreview = (run) => kinds.some((kind) => kind.name === run.spec.kind && kind.has_preview);
  const editor = h("textarea", { value: await firstText(query, examples, kinds), spellcheck: false, "aria-label": "Spec" });
  const verdict = h(".stack");
  let timer;

  async function check() {
    const body = editor.value;
    let content;
    try {
      const plan = await post("/plans", { body });
      const labels = plan.runs.filter(hasPreview).map((run) => run.label);
      content = [planCard(plan), labels.length > 0 && (await previewCard(body, labels))];
    } catch (error) {
      content = faults(error);
    }
    if (body === editor.value) fill(verdict, content);
  }
  editor.oninput = () => {
    sessionStorage.setItem(DRAFT_KEY, editor.value);
    clearTimeout(timer);
    timer = setTimeout(check, TYPING_PAUSE_MILLISECONDS);
  };
  function onchange(event) {
    editor.value = examples.find((example) => example.name === event.target.value)?.text ?? editor.value;
    editor.oninput();
  }
  const submit = () =>
    post("/experiments", { body: editor.value }).then(
      (experiment) => go(`/experiments/${experiment.id}`),
      (error) => fill(verdict, faults(error)),
    );
  check();
  const picker = select("Example", [["", "Start from an example"], ...examples.map((example) => example.name)], "", { onchange });
  return [h("h1", "Submit an experiment"), h(".columns", card(null, h(".row", picker, h(".end", button("Submit", submit, ".primary"))), editor), verdict)];
}
