// A trial's events: its milestones, questions, target facts, repeated routes, detours and findings.

import { $, counted, el, inTurns, words } from "./page.js";
import { questionEvents } from "./questions.js";
import { milestoneMarks } from "./step.js";

const MOST_PRESSES = 16; // that a note lists
const GROUP = 10; // events
let rows = []; // one for each event
let lit;

const brief = (presses) => presses.slice(0, MOST_PRESSES).join(" ") + (presses.length > MOST_PRESSES ? ` and ${presses.length - MOST_PRESSES} more` : "");

/** The events of a timeline, in order. Each is also a mark for `StepView`. */
export function eventsOf({ steps, reached, loops = [], detours = [], told = [], findings = [], forks = [], questions = [] }) {
  return [
    ...milestoneMarks(reached).filter(({ title }) => !questions.some(({ id }) => id === title)),
    ...questionEvents(questions, told),
    ...told.map(({ step, secret, text, sent }) => ({
      kind: "cue",
      title: `Target fact told: ${text}`,
      note: sent ? secret : `${secret}, between two presses, so the agent never saw it`,
      from: step,
    })),
    ...forks.map(({ step, edit }) => ({
      kind: "memory",
      title: `Forked: ${edit}`,
      note: "Earlier steps are the parent's, and are not counted.",
      from: step,
    })),
    ...loops.map(([from, to]) => ({ kind: "loop", title: "Repeated route", from, to })),
    ...detours.map(({ steps: [from, to], walked, shorter }) => ({
      kind: "detour",
      title: `Detour: ${counted(walked.length - shorter.length, "avoidable action")}`,
      note: `It pressed ${brief(walked)}, ${shorter.length ? `and had been shown ${brief(shorter)}` : "and ended where it began"}.`,
      from,
      to,
    })),
    ...findings.map(([finding, told_step]) => ({
      kind: ["candidate", "uncertain"].includes(finding.standing) ? "candidate" : "error",
      title: `${words(finding.type)} (${finding.standing})`,
      note: finding.note,
      from: finding.start_step,
      to: finding.recovery_step ?? steps,
      links: [
        ["Target fact told", told_step],
        ["Earlier fact", finding.prior_step === told_step ? null : finding.prior_step],
      ].filter(([, step]) => step != null),
    })),
  ].sort((a, b) => a.from - b.from);
}

/** A row for each event, which `listEvents` takes. */
export async function rowsOf(events, view) {
  const link = (label, step, className) => el("button", { className, onclick: () => view.go(step) }, label);
  const made = [];
  await inTurns(events, ({ kind, title, note, from, links = [] }) => made.push(
    el("li", {},
      el("span", { className: "quiet" }, `${from}`),
      el("i", { className: kind }),
      el("span", {},
        link(title, from, "plain"),
        note && el("small", {}, note),
        ...links.map(([label, step]) => link(`${label} at step ${step}`, step, "link"))))));
  return made;
}

/** Lists the rows in groups, since the browser lays out only the groups that are in sight. */
export function listEvents(made) {
  rows = made;
  $("eventful").hidden = !rows.length;
  $("events").replaceChildren();
  for (let first = 0; first < rows.length; first += GROUP) $("events").append(el("ol", {}, ...rows.slice(first, first + GROUP)));
}

/** Lights the last event up to a step, and scrolls the list to it. */
export function locateEvent(events, step) {
  const current = rows[events.findLastIndex(({ from }) => from <= step)];
  if (current === lit) return;
  lit?.classList.remove("current");
  current?.classList.add("current");
  lit = current;
  const top = current ? current.parentNode.offsetTop + current.offsetTop : 0;
  $("events").scrollTop = top - $("events").clientHeight / 3;
}

/** Says what each fork's edit removed or replaced. */
export function listForks(forks) {
  const edited = ([key, held, now]) => el("li", {}, el("b", {}, key), ` held ${held}`, now && el("div", {}, el("b", {}, "Set to"), ` ${now}`));
  $("forked").hidden = !forks.length;
  $("forked").replaceChildren(...forks.flatMap(({ step, edit, entries }) =>
    [el("h2", {}, `Forked at step ${step}: ${edit}`), el("ul", {}, ...entries.map(edited))]));
}
