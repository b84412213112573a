// Signing in, and showing the page that the address names.

import { get, session } from "./api.js";
import { button, card, faint, fill, h, link } from "./dom.js";
import { reload } from "./live.js";
import { comparePage } from "./pages/compare.js";
import { datasetsPage } from "./pages/datasets.js";
import { experimentPage } from "./pages/experiment.js";
import { experimentsPage, runsPage } from "./pages/lists.js";
import { poolPage } from "./pages/pool.js";
import { runPage } from "./pages/run.js";
import { submitPage } from "./pages/submit.js";

const PAGES = {
  experiments: (page) => (page.id ? experimentPage(page) : experimentsPage(page)),
  runs: (page) => (page.id ? runPage(page) : runsPage(page)),
  compare: comparePage,
  pool: poolPage,
  datasets: datasetsPage,
  submit: submitPage,
};
const MENU = { experiments: "Experiments", runs: "Runs", pool: "Pool", datasets: "Datasets", submit: "Submit" };

function drawHeader(current) {
  const item = ([name, title]) => h("a", { href: `#/${name}`, ...(name === current && { "aria-current": "page" }) }, title);
  function signOut() {
    session.forget();
    reload();
  }
  fill(
    document.querySelector("header"),
    h("a.brand", { href: "#/" }, h("img", { src: "icon.svg", alt: "", width: 22 }), "knowlab"),
    session.user && [h("nav", Object.entries(MENU).map(item)), h(".row.end", faint(session.user.name), button("Sign out", signOut, ".link"))],
  );
}

function signInPage(problem) {
  const token = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", placeholder: "Token", "aria-label": "Token" });
  function onsubmit(event) {
    event.preventDefault();
    session.save(token.value.trim());
    reload();
  }
  const hint = ["Ask an admin for a token. If you started the service yourself, yours is in ", h("code", "~/.knowlab/admin-token"), "."];
  const form = h("form.row", { onsubmit }, token, h("button.primary", "Sign in"));
  return h(".narrow", card("Sign in", h("p.faint", hint), problem && h(".error", problem), form));
}

async function contentOf(name, page) {
  if (!session.token()) return signInPage();
  try {
    session.user ??= await get("/me");
    if (!Object.hasOwn(PAGES, name)) throw new Error("There is no such page.");
    return await PAGES[name](page);
  } catch (error) {
    if (error.status !== 401) return [h(".error", error.message), link(`/${name in MENU ? name : ""}`, "Back to the list")];
    session.forget();
    return signInPage(error.message);
  }
}

let leaving = new AbortController();
async function route() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [path, search] = location.hash.slice(2).split("?");
  const [first, id] = path.split("/");
  const name = first || "experiments";
  const params = new URLSearchParams(search);
  const content = await contentOf(name, { id: id && encodeURIComponent(id), params, query: Object.fromEntries(params), signal });
  if (signal.aborted) return;
  drawHeader(name);
  fill(document.querySelector("main"), h(".stack", [content]));
  document.title = `${document.querySelector("h1")?.textContent ?? "Sign in"} · knowlab`;
}

addEventListener("hashchange", route);
route();
