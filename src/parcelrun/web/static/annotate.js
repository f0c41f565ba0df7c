// The labelling page. It takes no answer to a task that is not on the screen, and says "Saved" only of what is on the disk.

import { ErrorForm } from "./form.js";
import { $, api, counted, el, keys, say } from "./page.js";
import { groupRows, groupsOnOffer, heldInPrompt, labelsToWeigh, milestoneRows, showGuide } from "./panels.js";
import { StepView, milestoneMarks } from "./step.js";
import { Work } from "./work.js";

const GLANCE_MILLISECONDS = 350; // an answer that comes sooner was meant for the task before

const work = new Work();
await work.load();
const view = new StepView();
const form = new ErrorForm(view, work, showGuide(work.brief));
const drafts = new Map(); // unsaved entries, by the id of their task
let task;
let savedEntries; // the task's entries as they were saved or first offered, in JSON
let visit; // this stay at the task, which notes whether it has been `seen`
let returnTo = null; // the place in the tasks from which an error was added
let saving = false;

const entries = () => ({ ...(task.kind === "error" && form.answer), notes: $("notes").value });
const placeOf = ({ id }) => work.tasks.findIndex((each) => each.id === id);
const ofTrial = (kind) => work.ofKind(kind).filter((label) => label.run_id === task.run);
const roomHere = () => work.labels[`${task.run}@${view.step}`]?.room ?? "";
const isWithdrawn = ({ added, id }) => added && work.labels[id]?.verdict === "REJECTED";
const isUnsavedAddition = () => task.added && !work.labels[task.id];

function open(next) {
  if (next.id !== task?.id) scrollTo(0, 0); // on a narrow screen the frames are above the form
  task = next;
  visit = {};
  const label = work.labels[task.id];
  const draft = drafts.get(task.id);
  const { steps, reached } = work.brief.runs[task.run];
  const marked = task.given?.find((given) => given.reached_step != null);
  view.reached = Object.keys(work.brief.milestones).length ? null : reached;
  view.open(task.run, (draft ?? label ?? task.blank)?.start_step ?? marked?.reached_step ?? 0, steps);
  $("memory").open = true; // it is hidden until it has been asked for
  fill(label ?? task.blank);
  savedEntries = JSON.stringify(entries());
  if (draft) fill(draft);
  edited();
}

function fill(values) {
  if (task.kind === "error") form.fill(values);
  $("notes").value = values?.notes ?? "";
}

/** A task counts as seen a moment after its frames are on the screen. */
async function shown(_, step) {
  if (document.activeElement !== $("room")) $("room").value = roomHere();
  const current = visit;
  if (current.seen || step !== view.step) return;
  const loaded = await Promise.all([$("before").decode(), $("after").decode()]).catch(() => false);
  if (!loaded) return;
  setTimeout(() => {
    current.seen = true;
    drawReadiness();
  }, GLANCE_MILLISECONDS);
}

function edited() {
  if (JSON.stringify(entries()) === savedEntries) drafts.delete(task.id);
  else drafts.set(task.id, entries());
  draw();
  sayState();
}

const hasChanges = () => drafts.has(task.id) || isUnsavedAddition();

function sayState() {
  if (hasChanges()) say("Not saved until you answer", "unsaved");
  else if (work.owed(task).length && !work.isOpen(task)) say("Saved", "good");
  else say("");
}

function question() {
  if (task.kind === "guess") return "Which condition played this trial?";
  if (task.kind === "mark") {
    const asked = [task.milestones.length && "Which decision reached each milestone?", task.rooms && "Which rooms does it enter?"];
    return asked.filter(Boolean).join(" ");
  }
  if (isWithdrawn(task)) return "You withdrew this error. Confirm it to bring it back.";
  if (work.isUnfinished(task)) return "Was the earlier fact in the prompt? Read it (p), answer, and confirm again.";
  return task.added ? "An error that you found: mark its earlier fact (E) and recovery (R)" : "Is this decision a memory error?";
}

function draw() {
  const focused = document.activeElement.id;
  const isError = task.kind === "error";
  $("question").textContent = question();
  $("place").textContent = `Task ${placeOf(task) + 1}, in trial ${work.trialNumber(task.run)}`;
  $("error").hidden = $("verdicts").hidden = !isError;
  $("rooms-named").hidden = !task.rooms;
  $("rooms-named").ariaPressed = task.id in work.labels;
  $("discard").hidden = !hasChanges();
  $("rejection").textContent = isWithdrawn(task) ? "Withdrawn" : task.added ? "Withdraw" : "No error";
  for (const button of $("verdicts").children) button.ariaPressed = button.id === work.labels[task.id]?.verdict;
  $("given").replaceChildren(...labelsToWeigh(task, drafts.has(task.id) && work.labels[task.id], adopt));
  $("choices").replaceChildren(...choices());
  $("names").replaceChildren(...[...new Set(work.ofKind("room").map(({ room }) => room))].map((room) => new Option(room)));
  drawReadiness();
  drawTimeline();
  drawProgress();
  drawOpenings();
  if (focused) $(focused)?.focus({ preventScroll: true });
}

function choices() {
  if (task.kind === "mark") return milestoneRows(work, task, view, mark, markRest);
  if (task.kind === "guess") return groupRows(work, task, guess, (id) => moveTo(work.tasks[placeOf({ id })]));
  return [];
}

function drawReadiness() {
  $("verdicts").ariaDisabled = $("choices").ariaDisabled = saving || !visit.seen;
}

function drawTimeline() {
  const { steps, reached } = work.brief.runs[task.run];
  const milestones = ofTrial("milestone").filter((label) => label.reached_step != null);
  const errors = ofTrial("error").filter((label) => label.verdict === "CONFIRMED" && label.error_id !== task.id);
  view.timeline(steps, [
    ...milestoneMarks(reached),
    ...milestones.map((label) => ({ kind: "milestone", title: label.milestone, from: label.reached_step })),
    ...ofTrial("room").filter(({ room }) => room).map(({ room, step }) => ({ kind: "room", title: room, from: step })),
    ...errors.map((label) => ({ kind: "error", title: "You confirmed this", from: label.start_step, to: label.recovery_step ?? steps })),
    ...(task.kind === "error" ? form.marks : []),
  ]);
}

function drawProgress() {
  const owed = work.tasks.flatMap(work.owed);
  const given = owed.filter((key) => work.labels[key]).length;
  const prompts = work.tasks.filter(work.isUnfinished).length;
  Object.assign($("bar"), { max: owed.length + prompts || 1, value: given });
  $("count").textContent = [
    `${given} of ${owed.length}`,
    prompts && `${counted(prompts, "prompt")} to read`,
    drafts.size && counted(drafts.size, "unsaved draft"),
  ].filter(Boolean).join(" · ");
  $("done").hidden = given < owed.length || prompts > 0 || drafts.size > 0;
  $("tasks").replaceChildren(...work.tasks.map((each, index) => {
    const title = `Task ${index + 1}`;
    const button = el("button", { title, ariaCurrent: each.id === task.id, tabIndex: -1, onclick: () => moveTo(each) });
    if (!work.isOpen(each)) button.className = work.labels[each.id]?.verdict ?? "marked";
    button.classList.toggle("unfinished", drafts.has(each.id) || work.isUnfinished(each));
    return button;
  }));
}

async function drawOpenings() {
  $("open-words").hidden = work.hasOpened(task.run, "words");
  $("open-memory").hidden = work.hasOpened(task.run, "memory");
  $("closed").hidden = $("open-prompt").hidden = $("open-words").hidden && $("open-memory").hidden;
  const step = task.kind === "error" && form.answer.start_step;
  const wanted = $("closed").hidden && view.has(step) ? `runs/${task.run}/prompts/${step}` : "";
  if ($("held").dataset.wanted === wanted && !$("in-prompt").hidden) return;
  $("held").dataset.wanted = wanted;
  $("in-prompt").hidden = true; // the question is asked only beside the prompt that it is about
  if (!wanted) return;
  $("open-prompt").hidden = false;
  const held = await api(wanted);
  if ($("held").dataset.wanted !== wanted) return;
  $("held").replaceChildren(...heldInPrompt(held, step, view));
  $("in-prompt").hidden = false;
  $("open-prompt").hidden = true;
}

/** Saves one label of the task, and says whether it is on the disk. Nothing else happens meanwhile. */
async function save(key, answer) {
  saving = true;
  drawReadiness();
  say("Saving…");
  try {
    await work.save(task, key, answer);
    return true;
  } catch (error) {
    await refresh().catch(() => {}); // the first failure is the one to tell
    const overtaken = work.unannounced.delete(key) && "another tab has saved an answer to this. Answer again to replace it";
    say(`Not saved: ${overtaken || error.message}`, "bad");
    return false;
  } finally {
    saving = false;
    drawReadiness();
  }
}

/** Takes in what was changed elsewhere, and keeps what has been entered here. */
async function refresh() {
  const { labels } = work;
  if (!(await work.load())) return;
  document.body.className = "";
  if (!work.tasks.length) return showNothingToDo();
  const same = work.tasks[placeOf(task)];
  if (!same) drafts.delete(task.id); // the raters have settled this dispute
  const state = (labels, { id, given }) => JSON.stringify([labels[id], given]);
  if (same && state(labels, task) === state(work.labels, same)) draw();
  else open(same ?? work.nextTask(0) ?? work.tasks[0]);
}

/** Whether an answer may be given. If the task's frames never came, this asks for them again. */
function mayAnswer() {
  if (!saving && !visit.seen) view.go(view.step);
  return !saving && visit.seen;
}

/** Saves the task's one label, and goes on to the next task. */
async function answer(label) {
  const sent = JSON.stringify(entries());
  if (!(await save(task.id, label))) return;
  savedEntries = sent;
  edited();
  if (hasChanges()) return; // more was entered while the label was on its way
  const place = placeOf(task);
  const outcome = isWithdrawn(task) ? "withdrawn" : "saved";
  const next = work.nextTask(returnTo ?? place);
  returnTo = null;
  if (!next || next.id === task.id) return;
  open(next);
  if (!hasChanges()) say(`Task ${place + 1} is ${outcome}`, "good");
}

async function judge(verdict) {
  if (task.kind !== "error" || !mayAnswer()) return;
  if (verdict === "REJECTED" && isUnsavedAddition()) return discard();
  if (form.problem) return say(`Not saved: ${form.problem}`, "bad");
  await answer({ kind: "error", error_id: task.id, verdict, ...entries() });
}

function guess(group) {
  if (task.kind === "guess" && group <= groupsOnOffer(work) && mayAnswer()) answer({ kind: "guess", group, ...entries() });
}

async function mark(milestone, reached_step) {
  if (!mayAnswer()) return false;
  const sent = entries();
  if (!(await save(`${task.run}:${milestone}`, { kind: "milestone", milestone, reached_step, ...sent }))) return false;
  savedEntries = JSON.stringify(sent);
  edited();
  if (!hasChanges()) say("Saved", "good");
  return true;
}

async function markRest() {
  for (const id of task.milestones ?? []) {
    if (!work.labels[`${task.run}:${id}`] && !(await mark(id, null))) return;
  }
}

async function nameRoom() {
  const { step } = view;
  if (saving) return say("Not saved: the room came while another label was being saved. Name it again", "bad");
  if (!(await save(`${task.run}@${step}`, { kind: "room", room: $("room").value.trim(), step }))) return;
  edited();
  if (!hasChanges()) say(`The room at step ${step} is saved`, "good");
}

/** Asks for the agent's words or memory. The server records the request before it sends either. */
async function request(...parts) {
  if (saving) return;
  const closed = parts.filter((part) => !work.hasOpened(task.run, part));
  for (const part of closed) {
    if (!(await save(`${task.run}+${part}`, { kind: "opening", part }))) return;
  }
  if (closed.length) $("memory").open = true;
  edited();
  await view.go(view.step);
}

function adopt(label) {
  if (label.verdict) form.fill(label);
  else if (label.reached_step != null) view.go(label.reached_step);
  edited();
}

function moveTo(next) {
  if (saving) return;
  returnTo = null;
  open(next);
}

function add() {
  if (work.disputes || saving) return;
  returnTo ??= placeOf(task);
  open(work.add(task.run, view.step));
}

function discard() {
  if (saving) return;
  drafts.delete(task.id);
  if (!isUnsavedAddition()) return open(task);
  work.drop(task);
  moveTo(work.tasks[returnTo] ?? work.nextTask(0) ?? work.tasks[0]);
}

function showNothingToDo() {
  drafts.clear();
  $("count").textContent = "";
  $("done").hidden = false;
  document.body.className = "idle";
}

function bindControls() {
  const move = (by) => () => moveTo(work.tasks.at((placeOf(task) + by) % work.tasks.length));
  const numbered = (number) => () => {
    if (task.milestones?.[number - 1]) mark(task.milestones[number - 1], view.step);
    else guess(number || null);
  };
  const buttons = {
    CONFIRMED: ["c", () => judge("CONFIRMED")],
    REJECTED: ["x", () => judge("REJECTED")],
    UNCERTAIN: ["u", () => judge("UNCERTAIN")],
    "open-words": ["w", () => request("words")],
    "open-memory": ["m", () => request("memory")],
    "open-prompt": ["p", () => task.kind === "error" && request("words", "memory")],
    "rooms-named": ["f", () => task.rooms && mayAnswer() && answer({ kind: "rooms", ...entries() })],
    next: ["j", move(1)],
    back: ["k", move(-1)],
    add: ["a", add],
    discard: ["z", discard],
    help: ["?", () => $("guide").showModal()],
  };
  for (const [id, [key, act]] of Object.entries(buttons)) {
    $(id).onclick = act;
    keys({ [key]: act });
  }
  for (let number = 0; number <= 9; number++) keys({ [number]: numbered(number) });
  keys({ n: markRest, t: () => $("notes").focus(), o: () => $("room").focus() });
  // The second click of a double click would land on the next task.
  for (const id of ["verdicts", "choices"]) $(id).addEventListener("click", (event) => event.detail > 1 && event.stopPropagation(), true);
  form.onchange = $("notes").oninput = edited;
  view.onshow = shown;
  $("room").onfocus = () => view.play(false);
  $("room").oninput = () => say("Not saved until you press Enter", "unsaved");
  $("room").onchange = nameRoom;
  addEventListener("focus", () => saving || refresh());
  addEventListener("beforeunload", (event) => (drafts.size || saving) && event.preventDefault());
}

$("who").textContent = work.disputes ? "Adjudication" : `Rater ${work.rater}`;
$("send-back").textContent = work.send_back && `When you have finished, send back the file ${work.send_back}, which is beside the packet.`;
$("done").textContent = "Everything is labelled and saved. You can still change a label.";
if (work.send_back) $("done").append(` Send back the file ${work.send_back}, which is beside the packet.`);
if (work.disputes) $("done").textContent = "No disagreement is open. Freeze the labels with: parcelrun unblind DIR";
$("add").hidden = Boolean(work.disputes);
$("rooms").hidden = !work.brief.rooms || Boolean(work.disputes);
$("notes").placeholder = work.disputes ? "The reason for your ruling (t; Esc leaves)" : "Notes, if any (t; Esc leaves)";
if (work.tasks.length) {
  bindControls();
  open(work.nextTask(0) ?? work.tasks[0]);
  if (!work.disputes && !Object.keys(work.labels).length) $("guide").showModal();
} else {
  showNothingToDo();
  addEventListener("focus", () => location.reload());
}
