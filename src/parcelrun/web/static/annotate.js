import { ErrorForm } from "./form.js";
import { $, api, el, keys, say, words } from "./page.js";
import { StepView, milestoneMarks } from "./step.js";

const work = await api("work");
const { brief, labels, disputes } = work;
const view = new StepView();
const form = new ErrorForm(view, work, showGuide());
const tasks = disputes ? disputes.map(disputeTask) : ownTasks();
let task, sawMemory, saving = false;

/** Renders the rubric's Markdown, and returns the meaning that it gives each type. */
function showGuide() {
  const meanings = {};
  $("task").textContent = brief.task;
  for (const block of brief.rubric.replaceAll("`", "").split(/\n\s*\n/)) {
    const rows = block.split("\n").slice(2).map((line) => line.split("|").slice(1, -1).map((cell) => cell.trim()));
    if (block.startsWith("|")) {
      Object.assign(meanings, Object.fromEntries(rows));
      $("rubric").append(el("dl", {}, ...rows.flatMap(([name, meaning]) => [el("dt", {}, name), el("dd", {}, meaning)])));
    } else $("rubric").append(el(block.startsWith("#") ? "h2" : "p", {}, block.replace(/^#+ /, "")));
  }
  return meanings;
}

/** A task is an error to judge, which has a `key`, or a run whose milestones and rooms to mark. */
function ownTasks() {
  const milestones = Object.keys(brief.milestones);
  const runs = Object.keys(brief.runs).filter((run) => brief.runs[run].steps && (milestones.length || brief.rooms));
  const added = Object.entries(labels).filter(([key, label]) => label.kind === "error" && !brief.windows[key]);
  return [
    ...Object.entries(brief.windows).map(([key, blank]) => ({ key, run: blank.run_id, blank })),
    ...runs.map((run) => ({ run, milestones })),
    ...added.map(([key, label]) => ({ key, run: label.run_id, added: true })),
  ];
}

function disputeTask({ key, labels: given }) {
  const { run_id: run, milestone, start_step, recovery_step, evidence } = given[0];
  if (milestone) return { run, given, milestones: [milestone] };
  return { key, run, given, blank: brief.windows[key] ?? { start_step, recovery_step, evidence } };
}

const owed = ({ key, run, milestones, added }) => (added ? [] : key ? [key] : milestones.map((id) => `${run}:${id}`));
const isOpen = (task) => owed(task).some((key) => !labels[key]);
const own = (kind) => Object.values(labels).filter((label) => label.kind === kind && label.run_id === task.run);

function open(next) {
  task = next;
  const label = labels[task.key], error = label ?? task.blank;
  $("memory").open = false;
  sawMemory = label?.saw_memory ?? false;
  $("error").hidden = $("verdicts").hidden = !task.key;
  $("notes").hidden = !task.key && !disputes;
  $("notes").value = (label ?? labels[owed(task)[0]])?.notes ?? "";
  $("question").textContent = task.added ? "An error that you found"
    : task.key ? "Is this decision a memory error?"
    : task.milestones.length ? "Which decision reached each milestone?" : "Which rooms does it enter?";
  $("given").replaceChildren(...(task.given ?? []).map(givenLabel));
  if (task.given?.length === 1) $("given").append(el("p", { className: "quiet" }, "No other rater marked this."));
  view.reached = Object.keys(brief.milestones).length ? null : brief.runs[task.run].reached;
  view.open(task.run, error?.start_step ?? task.given?.find((x) => x.reached_step != null)?.reached_step ?? 0, brief.runs[task.run].steps);
  if (task.key) form.fill(error);
  draw();
}

function givenLabel(label) {
  const { verdict, type, severity, in_prompt, start_step, recovery_step, reached_step: step, notes } = label;
  const details = type && verdict !== "REJECTED"
    ? `: ${words(type)}, ${severity}, steps ${start_step} to ${recovery_step ?? "the end"}${in_prompt ? ", fact in the prompt" : ""}`
    : "";
  const headline = verdict ? (verdict === "REJECTED" ? "No error" : words(verdict)) : step == null ? "Never" : `Step ${step}`;
  const adopt = () => (verdict ? (form.fill(label), draw()) : step != null && view.go(step));
  return el("button", { className: "given", title: "Start from this label", onclick: adopt },
    el("b", {}, headline), details, notes && el("small", {}, notes));
}

function draw() {
  const { steps, reached } = brief.runs[task.run], keys = tasks.flatMap(owed);
  const rooms = own("room").filter((label) => label.room);
  const errors = own("error").filter((label) => label.verdict === "CONFIRMED" && label.error_id !== task.key);
  view.timeline(steps, [
    ...milestoneMarks(reached),
    ...own("milestone").filter((x) => x.reached_step != null).map((x) => ({ kind: "milestone", title: x.milestone, from: x.reached_step })),
    ...rooms.map((x) => ({ kind: "room", title: x.room, from: x.step })),
    ...errors.map((x) => ({ kind: "error", title: "You confirmed this", from: x.start_step, to: x.recovery_step ?? steps })),
    ...(task.key ? form.marks : []),
  ]);
  const done = keys.filter((key) => labels[key]).length;
  Object.assign($("bar"), { max: keys.length || 1, value: done });
  $("count").textContent = `${done} of ${keys.length}`;
  $("done").hidden = done < keys.length;
  for (const button of $("verdicts").children) button.ariaPressed = button.id === labels[task.key]?.verdict;
  $("milestones").replaceChildren(...(task.milestones ?? []).map(milestoneRow));
  if (task.milestones?.length) {
    $("milestones").append(el("button", { onclick: neverReached }, el("kbd", {}, "n"), " The rest were never reached"));
  }
  $("names").replaceChildren(...[...new Set(Object.values(labels).map((x) => x.room))].filter(Boolean).map((x) => new Option(x)));
  $("tasks").replaceChildren(...tasks.map((each, index) => el("button", {
    className: labels[each.key]?.verdict ?? (each.key || isOpen(each) ? "" : "marked"),
    ariaCurrent: each === task,
    title: `Task ${index + 1}`,
    tabIndex: -1,
    onclick: () => open(each),
  })));
}

function milestoneRow(id, index) {
  const label = labels[`${task.run}:${id}`], step = label?.reached_step;
  const state = !label ? "" : step == null ? "never" : el("a", { onclick: () => view.go(step) }, `step ${step}`);
  return el("div", { className: "row" },
    el("span", {}, el("b", {}, id), " ", state, el("small", {}, brief.milestones[id])),
    el("button", { onclick: () => mark(id, view.step) }, index < 9 && el("kbd", {}, `${index + 1}`), " Here"),
    el("button", { onclick: () => mark(id, null) }, "Never"));
}

/** "Saved" is said only once the server has the label on its disk. */
async function save(answer) {
  say("Saving…");
  const notes = $("notes").hidden || answer.kind === "room" ? "" : $("notes").value;
  try {
    Object.assign(labels, await api("labels", { rater: work.rater, run_id: task.run, notes, ...answer }));
  } catch (error) {
    throw new Error(`Not saved: ${error.message}`);
  }
  say("Saved", "good");
  draw();
}

const mark = (milestone, reached_step) => save({ kind: "milestone", milestone, reached_step });

async function neverReached() {
  const asked = task;
  for (const id of asked.milestones ?? []) if (task === asked && !labels[`${task.run}:${id}`]) await mark(id, null);
}

async function judge(verdict) {
  if (!task.key || saving) return;
  const judged = task;
  saving = true;
  try {
    await save({ kind: "error", error_id: task.key, verdict, saw_memory: sawMemory, ...form.answer });
  } finally {
    saving = false;
  }
  const after = tasks.indexOf(judged.from ?? judged);
  const next = [...tasks.slice(after), ...tasks.slice(0, after)].find(isOpen);
  if (next && task === judged) open(next);
}

function add() {
  const key = [...crypto.getRandomValues(new Uint8Array(8))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
  const blank = { start_step: view.step, recovery_step: view.step };
  tasks.push({ key, run: task.run, added: true, blank, from: task.from ?? task });
  open(tasks.at(-1));
  say("Mark its earlier fact (E) and recovery (R), then give a verdict");
}

function start() {
  const move = (by) => () => open(tasks.at((tasks.indexOf(task) + by) % tasks.length));
  const here = (index) => () => task.milestones?.[index] && mark(task.milestones[index], view.step);
  keys({
    ...Object.fromEntries([...Array(9).keys()].map((index) => [index + 1, here(index)])),
    n: () => neverReached(),
    c: () => judge("CONFIRMED"),
    x: () => judge("REJECTED"),
    u: () => judge("UNCERTAIN"),
    j: ($("next").onclick = move(1)),
    k: ($("back").onclick = move(-1)),
    a: ($("add").onclick = () => disputes || add()),
    t: () => $("notes").focus(),
    o: () => $("room").focus(),
    "?": ($("help").onclick = () => $("guide").showModal()),
  });
  for (const button of $("verdicts").children) button.onclick = () => judge(button.id);
  $("add").hidden = Boolean(disputes);
  $("rooms").hidden = !brief.rooms || Boolean(disputes);
  $("notes").placeholder = disputes ? "The reason for your ruling (t)" : "Notes, if any (t)";
  $("memory").ontoggle = () => (sawMemory ||= $("memory").open);
  $("room").onchange = () => save({ kind: "room", room: $("room").value.trim(), step: view.step });
  view.onshow = (_, step) => ($("room").value = labels[`${task.run}@${step}`]?.room ?? "");
  form.onchange = draw;
  open(tasks.find(isOpen) ?? tasks[0]);
  if (!disputes && !Object.keys(labels).length) $("guide").showModal();
}

$("who").textContent = disputes ? "Adjudication" : `Rater ${work.rater}`;
$("done").textContent = disputes
  ? "No disagreement is open. Freeze the labels with: parcelrun unblind DIR"
  : "Everything is labelled and saved. You can still change a label.";
if (tasks.length) start();
else document.querySelector("main").replaceChildren(Object.assign($("done"), { hidden: false }));
