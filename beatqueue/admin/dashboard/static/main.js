import { wireActions } from "./actions.js";
import { keepFresh, refresh } from "./live.js";
import { manageSession } from "./session.js";

const TYPING_MS = 250;

function filterAsTyped() {
  let timer;
  document.addEventListener("input", ({ target }) => {
    if (!target.form?.matches(".filters:not(.finder)")) return;
    clearTimeout(timer);
    timer = setTimeout(() => {
      const query = new URLSearchParams([...new FormData(target.form)].filter(([, value]) => value));
      history.replaceState(null, "", location.pathname + (query.size ? `?${query}` : ""));
      refresh();
    }, TYPING_MS);
  });
  document.addEventListener("keydown", (event) => {
    const search = document.querySelector("input[type=search]");
    if (event.key !== "/" || !search || event.target.matches("input, select")) return;
    event.preventDefault();
    search.focus();
  });
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("beatqueue-theme", dataset.theme);
}

manageSession();
if (document.querySelector("#main")) {
  keepFresh();
  wireActions();
  filterAsTyped();
  document.querySelector("#theme").addEventListener("click", switchTheme);
  // On a phone, the row of pages scrolls.
  const current = document.querySelector(".top [aria-current]");
  current?.parentElement.scrollTo(current.offsetLeft - innerWidth / 3, 0);
}
