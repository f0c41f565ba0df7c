// The calls of a step: what each request held, and what came back.

import { counted, el } from "./page.js";
import { list } from "./step.js";

const PURPOSES = {
  decision: "Decision",
  lookup: "After a lookup",
  repair: "Repair",
  memory: "The memory system's own question",
  control: "Control: an earlier request again, to test the server",
};
const INLINE_PICTURE = /data:image\/\w+;base64,[\w+/=]+/g; // in the body of a helper call
const NOT_ON_RECORD = "The record holds only the hash of this request.";

const title = ({ purpose, helper }, index) => `${index + 1}. ${helper ? `Helper model ${helper}` : PURPOSES[purpose]}`;

/** JSON with indents. Free text stays as it is, and so does JSON that parsing would alter. */
function pretty(text) {
  const bare = (json) => json.replace(/\s/g, "");
  try {
    const indented = JSON.stringify(JSON.parse(text), null, 2);
    return bare(indented) === bare(text) ? indented : text;
  } catch {
    return text;
  }
}

/** What each call sent. A part that an earlier call sent too is named, and not printed again. */
export function requests(calls, view) {
  return calls.map((call, index) => {
    const heading = el("h3", {}, title(call, index));
    if (!call.request) return el("div", { className: "call" }, heading, el("p", { className: "quiet" }, NOT_ON_RECORD));
    const { system, text, pictures } = call.request;
    const figures = pictures.map(([frame, label]) => view.thumbnail(view.url(frame), label ?? ""));
    const liftPicture = (address) => `(picture ${figures.push(view.thumbnail(address, ""))})`;
    const body = el("pre", { className: "sent" }, pretty(call.helper ? text.replace(INLINE_PICTURE, liftPicture) : text));
    const first = calls.findIndex(({ request }) => request?.system === system);
    return el("div", { className: "call" },
      heading,
      el("p", { className: "quiet" }, counted(figures.length, "screenshot")),
      el("div", { className: "strip" }, ...figures),
      body,
      system && el("p", { className: "quiet" }, first < index ? `The system prompt is that of request ${first + 1}.` : "The system prompt, which was sent first:"),
      system && first === index ? el("pre", { className: "system" }, system) : null);
  });
}

/** How each call ended, and what came of it. */
export function replies(calls, view) {
  return calls.map((call, index) => {
    const { cost, result, lookup, sequel } = call;
    const { outcome, usage, latency, problem, text } = result ?? {};
    const tokens = usage?.input != null && `${counted(usage.input, "token")} in, ${usage.output ?? "unknown"} out`;
    const parts = [outcome ?? "no reply on record", cost, tokens, latency != null && `${latency.toFixed(2)} s`];
    return el("div", { className: "call" },
      el("h3", {}, title(call, index), " ", el("span", { className: "quiet" }, parts.filter(Boolean).join(" · "))),
      problem && el("p", { className: "bad" }, problem),
      text && el("pre", {}, pretty(text)),
      lookup && lookedUp(lookup, view),
      sequel && el("p", { className: "bad" }, sequel));
  });
}

/** A lookup, and what the agent was shown for it. */
export function lookedUp({ query, found, left_out }, view) {
  const result = ({ content, screenshot }) =>
    el("li", {}, screenshot && el("div", { className: "strip" }, view.thumbnail(view.url(screenshot), "")), JSON.stringify(content));
  const cut = left_out ? ` Left out: ${counted(left_out, "more result")}.` : "";
  return el("div", { className: "lookup" },
    el("h3", {}, `Looked up “${query}”: ${counted(found.length, "result")}.${cut}`),
    found.length ? list(found.map(result)) : null);
}

/** A step's calls in one line, such as "decision, repair, set aside, decision". */
export const inBrief = (calls) =>
  calls.flatMap(({ purpose, helper, sequel }) => [helper ? "helper" : purpose, ...(sequel ? ["set aside"] : [])]).join(", ");
