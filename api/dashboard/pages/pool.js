import { get, request, session } from "../api.js";
import { badge, button, card, empty, faint, h, table } from "../dom.js";
import { live } from "../live.js";
import { runLink, status } from "../runs.js";

function device({ name, memory_gb, slots, is_gpu, is_taken, runs }) {
  const capacity = is_gpu ? `${Math.round(memory_gb)} GB` : `${slots} threads`;
  const idle = faint(is_taken ? "In use outside the queue" : "Free");
  const running = runs.map((run) => h("div", h("div", `${run.owner}: `, runLink(run)), status(run)));
  return card(null, h(".row", h("strong", name), faint(capacity)), runs.length ? running : h("div", idle));
}

function worker({ name, is_draining, devices }) {
  const drain = () => confirm(`Have ${name} hand its runs back and end?`) && request(`/workers/${encodeURIComponent(name)}/drain`, { method: "POST" });
  return [
    h(".row", h("h2", name), is_draining ? badge("draining") : session.user.is_admin && button("Drain", drain, ".link")),
    h(".tiles", devices.map(device)),
  ];
}

export async function poolPage({ signal }) {
  const line = [["Run", runLink], ["Owner", (run) => run.owner], ["Why it waits", status]];
  const draw = ({ workers, queued, waiting }) => [
    workers.length ? workers.map(worker) : card(null, empty("No worker is connected. Start one with ", h("code", "knowlab worker"), ".")),
    card(`${queued} waiting`, queued > waiting.length && h("p.faint", "Each person's next few runs."), table(waiting, line, "Nobody is waiting.")),
  ];
  const people = [
    ["Person", (user) => user.name],
    ["GPU hours", (user) => user.gpu_hours.toFixed(1)],
    ["CPU hours", (user) => user.cpu_hours.toFixed(1)],
    ["Share", (user) => user.share],
    ["Quota", (user) => user.quota ?? "none"],
  ];
  const [pool, users] = await Promise.all([live(signal, () => get("/pool"), draw), get("/users", { days: 30 })]);
  return [h("h1", "Pool"), pool, card("Use in the last 30 days", table(users.items, people))];
}
