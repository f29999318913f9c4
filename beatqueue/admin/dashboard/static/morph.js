// Makes a live element like a fresh one, and leaves alone what the reader has opened, typed or focused.

const THE_READERS = ["open", "aria-busy"];

const keyOf = (node) => (node instanceof Element ? (node.dataset.key ?? (node.id || null)) : null);
const kindOf = (node) => `${node.nodeName} ${keyOf(node) ?? ""}`;
const isBeingRead = (node) => node instanceof Element && node.querySelector("details[open]");

/** With `keepsOpen`, an opened row stays when newer ones push it off the page. */
export function morph(live, fresh, keepsOpen) {
  if (!(live instanceof Element)) {
    if (live.nodeValue !== fresh.nodeValue) live.nodeValue = fresh.nodeValue;
    return;
  }
  if (live.matches("input[type=search], select:focus")) return;
  copyAttributes(live, fresh);

  const unused = Map.groupBy(live.childNodes, kindOf);
  const pairs = [...fresh.childNodes].map((child) => [unused.get(kindOf(child))?.shift(), child]);
  const gone = new Set([...unused.values()].flat());
  const keeps = keepsOpen && live.hasAttribute("data-keeps-open");
  for (const node of gone) if (!(keeps && isBeingRead(node))) node.remove();

  // Moving an element would cost its focus and its scroll position, so text moves around elements.
  let place = live.firstChild;
  for (const [old, child] of pairs) {
    if (old instanceof Element) {
      while (place && place !== old && (!(place instanceof Element) || gone.has(place))) place = place.nextSibling;
    }
    if (old && old === place) place = place.nextSibling;
    else if (old && live.moveBefore) live.moveBefore(old, place);
    else live.insertBefore(old ?? child, place);
    if (old) morph(old, child, keepsOpen);
    // Newcomers start shut, or each refresh would open one more.
    else if (keeps && child instanceof Element) child.querySelector("details")?.removeAttribute("open");
  }
}

function copyAttributes(live, fresh) {
  for (const name of new Set([...live.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (THE_READERS.includes(name) || value === live.getAttribute(name)) continue;
    if (value === null) live.removeAttribute(name);
    else live.setAttribute(name, value);
  }
}
