// Keeps the page fresh.

import { morph } from "./morph.js";

const EVERY_MS = 3000;
const GIVE_UP_MS = 20000;
// A page that is slow to make is asked for less often.
const REST_PER_WORK = 10;

const main = document.querySelector("#main");
const clock = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const short = new Intl.DateTimeFormat(undefined, clock);
const long = new Intl.DateTimeFormat(undefined, { ...clock, year: "numeric", timeZoneName: "short" });
let freshAt = new Date();
let latest = 0;

function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time[data-local]")) {
    const date = new Date(time.dateTime);
    time.title = long.format(date);
    if (time.dataset.local === "text") {
      time.textContent = (date.getFullYear() === freshAt.getFullYear() ? short : long).format(date);
    }
  }
  for (const title of root.querySelectorAll("title[data-at]")) {
    title.prepend(`${short.format(new Date(title.dataset.at))}: `);
    title.normalize();
  }
}

function showStale(why) {
  const banner = document.querySelector("#stale");
  const text = why ? `Not updated since ${short.format(freshAt)}. ${why}` : "";
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !why;
}

export async function refresh({ unasked = false } = {}) {
  const mine = ++latest;
  let response, page;
  try {
    response = await fetch(location.href, { signal: AbortSignal.timeout(GIVE_UP_MS) });
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    return mine === latest && showStale("The server does not answer.");
  }
  if (mine !== latest) return;
  if (response.status === 401 || response.redirected) return location.reload();
  const fresh = page.querySelector("#main");
  // What the reader has in front of them is worth more than an error page.
  if (!fresh || (response.status >= 500 && !main.hasAttribute("data-failed"))) {
    return showStale(page.querySelector("#problem")?.textContent ?? `The server answered ${response.status}.`);
  }
  freshAt = new Date();
  showStale("");
  showLocalTimes(fresh);
  morph(main, fresh, unasked);
  document.title = page.title;
}

export function keepFresh() {
  const toggle = document.querySelector("#live");
  const isWanted = () =>
    toggle.ariaPressed === "true" &&
    !document.hidden &&
    !main.hasAttribute("data-still") &&
    !document.querySelector("dialog[open], #main :active") &&
    !(getSelection().toString() && main.contains(getSelection().anchorNode));

  async function tick() {
    const started = performance.now();
    try {
      if (isWanted()) await refresh({ unasked: true });
    } finally {
      setTimeout(tick, Math.min(Math.max(EVERY_MS, REST_PER_WORK * (performance.now() - started)), GIVE_UP_MS));
    }
  }

  showLocalTimes(main);
  setTimeout(tick, EVERY_MS);
  document.addEventListener("visibilitychange", () => isWanted() && refresh({ unasked: true }));
  toggle.addEventListener("click", () => {
    const isOn = toggle.ariaPressed !== "true";
    toggle.ariaPressed = String(isOn);
    toggle.textContent = isOn ? "Live" : "Frozen";
    if (isOn) refresh({ unasked: true });
  });
}
