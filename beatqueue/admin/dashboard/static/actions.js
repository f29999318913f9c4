// Sends a button's request to the API, and says how it went.

import { request } from "./api.js";
import { refresh } from "./live.js";

const TOAST_MS = 8000;
const FIRST_POLL_MS = 100;
const SLOWEST_POLL_MS = 1500;

function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

/** Returns the function that fills it. Bad news stays until it is dismissed. */
function openToast() {
  const toast = element("div", "toast", "");
  const dismiss = element("button", "quiet", "✕");
  dismiss.ariaLabel = "Dismiss";
  dismiss.addEventListener("click", () => toast.remove());
  const what = element("div", "what", "");
  toast.append(what, dismiss);
  document.querySelector("#toasts").append(toast);
  return (tone, title, detail) => {
    toast.className = `toast ${tone}`;
    if (what.textContent !== title + (detail ?? "")) {
      what.replaceChildren(element("p", "name", title), detail ? element("code", "clamp", detail) : "");
    }
    if (tone === "good") setTimeout(() => toast.remove(), TOAST_MS);
    return toast.isConnected;
  };
}

function isAgreed(button) {
  const dialog = document.querySelector("#confirm");
  dialog.querySelector("#question").textContent = button.dataset.confirm;
  dialog.querySelector("#agree").textContent = button.textContent;
  dialog.querySelector("#agree").classList.toggle("danger", button.classList.contains("danger"));
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

async function followRun(name, run, say) {
  for (let pause = FIRST_POLL_MS; !run.finished; pause = Math.min(1.5 * pause, SLOWEST_POLL_MS)) {
    if (!say("busy", run.outcome === "sent" ? `${name} waits for a worker…` : `${name} is ${run.outcome}…`)) return;
    await new Promise((resolve) => setTimeout(resolve, pause));
    run = (await request("GET", `api/admin/runs/${run.id}`).catch(() => null))?.log ?? run;
  }
  const ms = run.durationMs;
  const took = ms === null ? "" : ` in ${ms < 1000 ? `${Math.round(ms)}ms` : `${(ms / 1000).toFixed(1)}s`}`;
  const result = run.result === null ? "" : JSON.stringify(run.result);
  const outcome = run.outcome === "lost" ? "was lost" : run.outcome.replace("_", " ");
  say(run.success ? "good" : "bad", `${name} ${outcome}${took}.`, run.error ?? result);
}

async function act(button) {
  // Taken now, since a refresh may give the button other work.
  const { method, path, body, done, confirm, runs } = button.dataset;
  if (button.ariaBusy || (confirm && !(await isAgreed(button)))) return;
  button.ariaBusy = "true";
  const say = openToast();
  say("busy", "Working…");
  try {
    const answer = await request(method, `api/admin/${path}`, body);
    if (runs !== undefined) await followRun(runs, answer.log, say);
    else if (answer.changed === 0) say("good", "Nothing was left to change.");
    else say("good", done.replace("{n}", `${answer.changed?.toLocaleString()} task${answer.changed === 1 ? "" : "s"}`));
    if (method === "DELETE") return location.assign("schedules");
  } catch (error) {
    say("bad", error.message);
  }
  await refresh();
  button.ariaBusy = null;
}

export function wireActions() {
  document.addEventListener("click", (event) => {
    const button = event.target.closest("button[data-path]");
    // The second half of a double click could land on whatever row has moved up.
    if (button && event.detail < 2) act(button);
  });
}
