import { request } from "./api.js";

async function signIn(token) {
  try {
    await request("POST", "session", JSON.stringify({ token }));
    location.reload();
  } catch (error) {
    document.querySelector("#refusal")?.replaceChildren(error.message);
  }
}

/** A login link has its token in the fragment, which reaches no server and no log. */
function followLoginLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  signIn(token);
}

export function manageSession() {
  followLoginLink();
  addEventListener("hashchange", followLoginLink);
  document.querySelector("#sign-in")?.addEventListener("submit", (event) => {
    event.preventDefault();
    signIn(document.querySelector("#token").value);
  });
  document.querySelector("#sign-out")?.addEventListener("click", () => {
    request("DELETE", "session").finally(() => location.reload());
  });
}
