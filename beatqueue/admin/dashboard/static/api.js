export const prefix = document.documentElement.dataset.prefix;

/** Resolves to the answer's JSON, or throws an Error whose message is fit to show. */
export async function request(method, path, body) {
  let response;
  try {
    response = await fetch(`${prefix}/${path}`, { method, body, headers: { "X-Requested-With": "beatqueue" } });
  } catch {
    throw new Error("The server did not answer. Check whether the change was made before you repeat it.");
  }
  const answer = await response.json().catch(() => null);
  if (!response.ok) throw new Error(answer?.error?.message ?? `The server answered ${response.status}.`);
  return answer;
}
