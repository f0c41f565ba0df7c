// A trial's questions, and the card that says how one was answered and why.

import { lookedUp } from "./calls.js";
import { $, counted, el, write } from "./page.js";

const BREAKS = {
  shown: "What it rests on was never on a screen that the agent was sent.",
  written: "Something that it rests on was never written to memory.",
  kept: "Something that it rests on was written, and then lost from memory.",
  retrieved: "Something that it rests on was in memory, but not in the request.",
  used: "What it rests on was in the request.",
  unknown: "The record cannot tell where the answer was lost.",
};
let carded = null; // the question on the card, as JSON
let cardedId = null;

export const isMiss = ({ kind }) => kind === "wrong";

function verdictOf({ right, pick }) {
  if (pick == null) return "No answer";
  return right ? "Right" : "Wrong";
}

/** Each question as an event, with links to the pages that it rests on. */
export const questionEvents = (questions, told) =>
  questions.map((question) => ({
    kind: question.right ? "right" : "wrong",
    title: `${verdictOf(question)}: ${question.text}`,
    note: [!question.right && question.pick != null && `Picked: ${question.pick}.`, `Answer: ${question.answer}.`].filter(Boolean).join(" "),
    from: question.step,
    to: question.last_step,
    question,
    pages: told.filter(({ secret, step }) => secret === question.id && step <= question.last_step),
  }));

/** Shows the question of a step. It stays while its own pages are looked at. `calls` are the step's. */
export function showQuestion(events, step, calls, view) {
  const questions = events.filter(({ question }) => question);
  $("score").hidden = !questions.length;
  write($("tally"), `Right answers: ${questions.filter((each) => !isMiss(each)).length} of ${questions.length} asked.`);
  $("next-miss").hidden = !questions.some(isMiss);
  const asked = questions.find(({ from, to }) => from <= step && step <= to);
  const event = asked ?? questions.find(({ question, pages }) => question.id === cardedId && pages.some((page) => page.step === step));
  $("card").hidden = !event;
  if (carded !== JSON.stringify(event)) {
    carded = JSON.stringify(event);
    cardedId = event?.question.id;
    $("found").replaceChildren();
    if (event) drawCard(event, view);
  }
  if (asked) $("found").replaceChildren(...calls.filter(({ lookup }) => lookup).map(({ lookup }) => lookedUp(lookup, view)));
}

function drawCard({ kind, question, pages }, view) {
  const { text, step, options, answer, pick, right, broken, queries } = question;
  const link = (label, to) => el("button", { className: "link", onclick: () => view.go(to) }, label);
  const row = (name, ...values) => [el("dt", {}, name), el("dd", {}, ...values)];
  const withButton = (option) => [option, " ", ...Object.keys(options).filter((button) => options[button] === option).map((button) => el("kbd", {}, button))];
  const pageLinks = pages.map((page) => link(`Step ${page.step}${page.sent ? "" : ", not sent"}: ${page.text}`, page.step));
  const queryLinks = queries.map(([at, query, found]) => link(`Step ${at}: “${query}”, ${counted(found, "result")}`, at));
  $("card").className = kind;
  $("asked").replaceChildren(
    ...row(verdictOf(question), link(`Step ${step}: ${text}`, step)),
    ...row("Answer", ...withButton(answer)),
    ...row("Picked", ...(pick == null ? ["Nothing"] : withButton(pick))),
    ...row("Rests on", ...(pages.length ? pageLinks : ["No page"])),
    ...row("Queries", ...(queries.length ? queryLinks : ["None"])),
    ...(broken && !right ? row("Cause", BREAKS[broken]) : []));
}
