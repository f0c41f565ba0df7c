// What every page shares. Text only ever enters the page as text nodes.

export const $ = (id) => document.getElementById(id);

export function el(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child != null && child !== false));
  return node;
}

export const words = (name) => name[0].toUpperCase() + name.slice(1).toLowerCase().replaceAll("_", " ");
export const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** Fills a <dl>, leaving out what is empty. */
export function fields(list, values) {
  const shown = Object.entries(values).filter(([, value]) => value != null && value !== "");
  list.replaceChildren(...shown.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, text(value))]));
  return list;
}

export function say(message, mood = "") {
  Object.assign($("status"), { textContent: message, className: mood });
}

/** A GET, or with a body a POST. Throws the server's own message. */
export async function api(path, body) {
  const post = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`/api/${path}`, body && post).catch(() => {
    throw new Error("The server has stopped. Start it again, and open the address that it prints.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

addEventListener("unhandledrejection", (event) => say(event.reason.message, "bad"));

// A clicked button would keep the focus, and take Space and Enter for itself.
addEventListener("click", (event) => event.detail && event.target.closest("button, summary")?.blur());

/** Keys rest while a field is being typed in. Only arrows repeat when held. */
export function keys(actions) {
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    if (target.matches("textarea, select, input[type=text], input[type=number]")) {
      if (key === "Escape" || (key === "Enter" && !target.matches("select"))) {
        event.preventDefault();
        target.blur();
      }
    } else if (Object.hasOwn(actions, key)) {
      event.preventDefault();
      if (!event.repeat || key.startsWith("Arrow")) actions[key](event);
    }
  });
}
