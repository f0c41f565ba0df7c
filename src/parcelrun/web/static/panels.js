// The parts of the labelling page that only draw: each turns data into elements.

import { $, el, words } from "./page.js";
import { list } from "./step.js";

const key = (number) => number <= 9 && el("kbd", {}, `${number}`);
const link = (title, onclick) => el("button", { className: "link", onclick }, title);

/** Renders the rubric's Markdown, and returns the meaning that it gives each type. */
export function showGuide(brief) {
  const meanings = {};
  $("task").textContent = brief.task;
  for (const block of brief.rubric.replaceAll("`", "").split(/\n\s*\n/)) {
    const rows = block.split("\n").slice(2).map((line) => line.split("|").slice(1, -1).map((cell) => cell.trim()));
    if (block.startsWith("Severity")) $("severities").textContent = block;
    if (block.startsWith("|")) {
      Object.assign(meanings, Object.fromEntries(rows));
      $("rubric").append(el("dl", {}, ...rows.flatMap(([name, meaning]) => [el("dt", {}, name), el("dd", {}, meaning)])));
    } else $("rubric").append(el(block.startsWith("#") ? "h2" : "p", {}, block.replace(/^#+ /, "")));
  }
  return meanings;
}

/** One rater's label, as the adjudicator reads it. */
function givenLabel(label, adopt) {
  const { verdict, type, severity, in_prompt, start_step, recovery_step, reached_step, notes } = label;
  let headline = reached_step == null ? "Never" : `Step ${reached_step}`;
  let details = "";
  if (verdict === "REJECTED") headline = "No error";
  else if (verdict) {
    headline = words(verdict);
    details = `: ${words(type)}, ${severity}, steps ${start_step} to ${recovery_step ?? "the end"}`;
    if (in_prompt != null) details += in_prompt ? ", fact in the prompt" : ", fact not in the prompt";
  }
  return el("button", { className: "given", title: "Start from this label", onclick: adopt },
    el("b", {}, headline), details, notes && el("small", {}, notes));
}

/** The labels to weigh before answering a task: the raters', and the saved one that a draft would replace. */
export function labelsToWeigh({ given = [], beside = [] }, replaced, adopt) {
  const group = (title, labels) => (labels.length ? [el("p", { className: "quiet" }, title), ...buttons(labels)] : []);
  const buttons = (labels) => labels.map((label) => givenLabel(label, () => adopt(label)));
  return [
    ...buttons(given),
    ...(given.length === 1 && !beside.length ? [el("p", { className: "quiet" }, "No other rater marked this.")] : []),
    ...group("Also marked at these steps, as a case of its own:", beside),
    ...group("Your changes would replace this saved label:", replaced?.verdict ? [replaced] : []),
  ];
}

/** All that a decision's prompt held of the past. */
export function heldInPrompt({ frames, goal, recent, memory }, step, view) {
  const recap = ({ step, observation: { place, landmarks, change }, buttons }) =>
    el("li", {}, el("b", {}, `Step ${step}`), " ", [place, ...landmarks, change, buttons.join(" ")].filter(Boolean).join(" · "));
  return [
    el("h3", {}, `Memory in the prompt at step ${step}`), list(memory.map((record) => el("li", {}, record))),
    el("h3", {}, "Its notes on recent steps"), list(recent.map(recap)),
    el("h3", {}, "Its goal"), list(goal ? [el("li", {}, goal)] : []),
    el("h3", {}, "Screenshots"), ...frames.map((frame) => el("img", { src: view.url(frame), alt: "A screenshot in the prompt" })),
  ];
}

/** A row for each of a task's milestones. `mark` saves one's step, or null for never. */
export function milestoneRows(work, task, view, mark, markRest) {
  const rows = task.milestones.map((id, index) => {
    const label = work.labels[`${task.run}:${id}`], step = label?.reached_step;
    const state = label && (step == null ? "never" : link(`step ${step}`, () => view.go(step)));
    return el("div", { className: "row" },
      el("span", {}, el("b", {}, id), " ", state, el("small", {}, work.brief.milestones[id])),
      el("button", { id: `here-${index}`, onclick: () => mark(id, view.step) }, key(index + 1), " Here"),
      el("button", { id: `never-${index}`, onclick: () => mark(id, null) }, "Never"));
  });
  if (!rows.length) return [];
  return [...rows, el("button", { id: "rest", onclick: markRest }, el("kbd", {}, "n"), " The rest were never reached")];
}

/** How many groups to offer: those in use, and a new one while there are conditions left. */
export function groupsOnOffer(work) {
  const highest = Math.max(0, ...work.ofKind("guess").map(({ group }) => group));
  return Math.min(highest + 1, work.brief.groups);
}

/** A row for each group, with the trials that are in it. `guess` saves a group, or null for no guess. */
export function groupRows(work, task, guess, visit) {
  const choice = (group, ...title) =>
    el("button", { id: `group-${group}`, ariaPressed: work.labels[task.id]?.group === group, onclick: () => guess(group) }, ...title);
  const rows = [el("p", { className: "quiet" },
    `The study has ${work.brief.groups} conditions. Put trials that seem to share one in the same group. `,
    "The report compares your guesses with chance.")];
  for (let group = 1; group <= groupsOnOffer(work); group++) {
    const members = work.ofKind("guess").filter((label) => label.group === group);
    const links = members.map(({ run_id }) => link(`trial ${work.trialNumber(run_id)}`, () => visit(`${run_id}?`)));
    rows.push(el("div", { className: "row" },
      choice(group, key(group), ` Group ${group}`),
      el("span", { className: "quiet" }, ...links, !links.length && "a new group")));
  }
  return [...rows, el("div", { className: "row" }, choice(null, key(0), " I cannot tell"))];
}
