// What every page shares. Text only ever enters the page as text nodes.

const PATIENCE_MILLISECONDS = 15_000;
const TURN_MILLISECONDS = 3;
const TOKEN_BYTES = 16;
const STEPPING = ["ArrowLeft", "ArrowRight"];
const TYPED_IN = "textarea, input[type=text], input[type=number]";

export const $ = (id) => document.getElementById(id);

export function el(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child != null && child !== false));
  return node;
}

export const words = (name) => name[0].toUpperCase() + name.slice(1).toLowerCase().replaceAll("_", " ");
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const hex = (bytes) => [...new Uint8Array(bytes)].map((byte) => byte.toString(16).padStart(2, "0")).join("");
export const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** Fills a <dl>, leaving out what is empty. */
export function fields(list, values) {
  const shown = Object.entries(values).filter(([, value]) => value != null && value !== "");
  list.replaceChildren(...shown.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, text(value))]));
  return list;
}

/** Sets a node's text only if it differs, so a selection lasts and a screen reader says it once. */
export function write(node, content) {
  if (node.textContent !== content) node.textContent = content;
}

export function say(message, mood = "") {
  write($("status"), message);
  $("status").className = mood;
}

/** Does some work for each item, and lets keys and replies in between. */
export async function inTurns(items, work) {
  let began = performance.now();
  for (const [index, item] of items.entries()) {
    work(item, index);
    if (performance.now() - began < TURN_MILLISECONDS) continue;
    await new Promise((resume) => setTimeout(resume));
    began = performance.now();
  }
}

export class NoAnswer extends Error {}

let pageKey = null; // the server gives it, and it is never sent

/** Moves the page to the token of a server that was started again. See `TokenGate`. */
async function followRestart(nonce) {
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(pageKey + nonce));
  history.replaceState(null, "", `/${hex(digest.slice(0, TOKEN_BYTES))}/${location.hash}`);
}

/** A GET, or with a body a POST. Throws the server's own message. */
export async function api(path, body) {
  const post = body && {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(body),
  };
  const silent = () => {
    throw new NoAnswer("The server did not answer. If it has stopped, start it again and keep this page open.");
  };
  const ask = () => fetch(`api/${path}`, { ...post, signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) }).catch(silent);
  let response = await ask();
  if (pageKey && response.headers.has("parcelrun-nonce")) {
    await followRestart(response.headers.get("parcelrun-nonce"));
    response = await ask();
  }
  pageKey ??= response.headers.get("parcelrun-key");
  const content = await response.text().catch(silent);
  if (!response.ok) throw new Error(content);
  return JSON.parse(content);
}

addEventListener("unhandledrejection", (event) => say(event.reason.message, "bad"));

// A clicked button would keep the focus, and take Space and Enter for itself.
addEventListener("click", (event) => event.detail && event.target.closest("button, summary, [type=checkbox], [type=radio]")?.blur());

/** Whether the control in focus has its own use for a key. A list gets no letters and no stepping keys: they would change its value. */
function belongsToControl({ key, target }) {
  if (target.matches(TYPED_IN)) return true;
  if (target.matches("select")) return key === " " || (key.length > 1 && !STEPPING.includes(key));
  if (target.matches("[type=radio], [type=checkbox]")) return key === " ";
  return target.matches("button, summary") && (key === " " || key === "Enter");
}

const isPlain = (event) => !(event.ctrlKey || event.metaKey || event.altKey || event.isComposing || document.querySelector("dialog[open]"));

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (!isPlain(event)) return;
  const leaves = key === "Escape" || (key === "Enter" && target.matches(TYPED_IN) && !target.matches("textarea"));
  if (leaves || (target.matches("select") && !belongsToControl(event))) event.preventDefault();
  if (leaves) target.blur();
});

/** Binds keys to actions. Only arrows repeat when held. */
export function keys(actions) {
  addEventListener("keydown", (event) => {
    const { key } = event;
    if (!isPlain(event) || belongsToControl(event) || !Object.hasOwn(actions, key)) return;
    event.preventDefault();
    if (!event.repeat || key.startsWith("Arrow")) actions[key](event);
  });
}
