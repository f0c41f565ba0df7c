// Keeps the page in step with the study. Each turn asks again for whatever the page still lacks,
// so a lost request or a restarted server needs no handling of its own.

import { drawOverview, stateOf } from "./overview.js";
import { inBrief, replies, requests } from "./calls.js";
import { eventsOf, listEvents, listForks, locateEvent, rowsOf } from "./events.js";
import { offerFork } from "./fork.js";
import { $, NoAnswer, api, counted, el, fields, keys, say, write } from "./page.js";
import { isMiss, showQuestion } from "./questions.js";
import { chart, drawRoute } from "./route.js";
import { StepView } from "./step.js";

const TURN_MILLISECONDS = 1000;
const CATCHING_UP_MILLISECONDS = 30; // between turns, while the server is still reading traces
const STALE_MILLISECONDS = 5000;
const ADDRESS_MILLISECONDS = 300; // between two changes of the address

const view = new StepView();
document.querySelector(".strips").before($("answers"));
let overview = null;
let visit = null; // the trial on screen, and all that has been loaded of it
let heardAt = Date.now(); // when the page was last known to be up to date
let trouble = null; // why it is not
let addressing = null; // the timer that will put the step in the address

const listed = () => overview.trials.find(({ name }) => name === visit?.name);
const isReadable = (trial) => trial && !["damaged", "missing"].includes(trial.state) && (trial.version || overview.blind);
const isLive = (trial) => ["running", "retrying"].includes(trial?.state);
const isAtEnd = () => (visit.timeline ? view.step >= visit.timeline.steps - 1 : visit.step == null);

view.onshow = (scene, step) => {
  // A new address costs the browser as much as all the rest of a step.
  addressing ??= setTimeout(() => {
    addressing = null;
    history.replaceState(null, "", `#${view.run}/${view.step}`);
  }, ADDRESS_MILLISECONDS);
  $("stage").hidden = false;
  $("unblinded").hidden = !scene.calls;
  visit.shown = { step, calls: scene.calls ?? [] };
  if (scene.calls) showCalls(scene, step);
  locate(step);
  drawFollowing();
  leaveList();
};

function showCalls({ calls, charges, entries, reading, outcome }, step) {
  const answered = calls.findLast(({ purpose, helper }) => !helper && purpose !== "memory" && purpose !== "control");
  const others = answered?.request?.pictures.slice(0, -1) ?? [];
  $("also-sent").replaceChildren(...others.map(([frame, label]) =>
    view.thumbnail(view.url(frame), `Also sent: ${label?.replace(/:$/, "").toLowerCase() ?? "a recent screenshot"}`)));
  for (const { lookup } of calls.filter((call) => call.lookup)) {
    $("said").append(el("dt", {}, "Looked up"), el("dd", {}, `${lookup.query} (${counted(lookup.found.length, "result")})`));
  }
  write($("cost"), calls.length === 1 ? calls[0].cost : counted(calls.length, "call"));
  write($("purposes"), inBrief(calls));
  $("replies").replaceChildren(
    ...replies(calls, view),
    ...charges.map(([label, cost]) => el("h3", {}, `The memory system paid ${cost} for ${label}`)));
  $("prompt").replaceChildren(...requests(calls, view));
  const { choice, ...rest } = reading;
  fields($("reading"), { question: choice?.secret, options: choice?.options, ...choice?.question, ...rest });
  fields($("outcome"), outcome);
  offerFork(view.run, step, entries);
}

function locate(step) {
  if (visit.shown) showQuestion(visit.events, visit.shown.step, visit.shown.calls, view);
  const here = visit.hasRoute && visit.timeline.route[step];
  $("mapped").hidden = !here;
  if (here) {
    drawRoute($("route"), visit.maps, here, step);
    write($("map"), `map ${here[0]}, at ${here[1]}, ${here[2]}`);
  }
  locateEvent(visit.events, step); // last, since it makes the browser lay the page out
}

/** Turns to a trial, with nothing left of the last. With no step, a live one opens at its end. */
function turnTo(name, step = null) {
  const trial = overview.trials.find((each) => each.name === name);
  step ??= trial?.state === "ended" ? overview.first_step : null;
  visit = { name, step, version: null, timeline: null, events: [], maps: new Map(), undecided: "", problem: null };
  clearTimeout(addressing);
  addressing = null;
  if (name) history.replaceState(null, "", `#${name}${step ? `/${step}` : ""}`);
  view.close();
  $("stage").hidden = $("mapped").hidden = $("undecided").hidden = true;
  listEvents([]);
  listForks([]);
  drawTrial();
}

function fromAddress(address = location) {
  const [name, step] = address.hash.slice(1).split("/");
  const first = overview.trials.find(isLive) ?? overview.trials.find(isReadable) ?? overview.trials[0];
  turnTo(name || first?.name, /^\d+$/.test(step) ? Number(step) : null);
}

function open(name) {
  turnTo(name);
  return loadTrial();
}

/** Opens a trial from a list, which then gives up the keys and the screen. */
async function pick(name) {
  $("trials").blur();
  turnTo(name);
  visit.isBelowList = $("trial-list").open;
  await loadTrial();
  leaveList(); // if it has no step to show
}

/** Scrolls to a picked trial once. Its timeline may come seconds later, and must not move the page. */
function leaveList() {
  if (visit.isBelowList) document.querySelector("main").scrollIntoView();
  visit.isBelowList = false;
}

/** Loads what the page lacks of the trial on screen. */
async function loadTrial() {
  const mine = visit;
  const trial = listed();
  if (!isReadable(trial)) return;
  if (mine.step != null && !view.run) {
    // The step comes before the timeline. If there is no such step, the timeline will correct it.
    await view.open(mine.name, mine.step).catch(() => {});
  }
  if (mine.version !== trial.version) await loadTimeline(mine, trial.version);
  if (mine !== visit) return;
  drawTrial();
  if (mine.timeline?.steps && $("stage").dataset.shown !== `${view.run}/${view.step}`) await view.go(view.step);
}

async function loadTimeline(mine, version) {
  let timeline, undecided;
  try {
    timeline = await api(`runs/${mine.name}/timeline`);
    undecided = await api(`runs/${mine.name}/undecided`);
  } catch (error) {
    if (error instanceof NoAnswer) throw error;
    if (mine !== visit) return;
    turnTo(mine.name);
    visit.problem = error.message;
    drawTrial();
    throw error;
  }
  const maps = await chart(timeline.route ?? []);
  const events = eventsOf(timeline);
  const isSame = JSON.stringify(events) === JSON.stringify(mine.events);
  const rows = isSame ? null : await rowsOf(events, view);
  if (mine !== visit) return;
  if (timeline.steps < mine.timeline?.steps) return turnTo(mine.name); // its trace was replaced
  const follows = isAtEnd();
  if (rows) listEvents(rows);
  const hasRoute = maps.size > 0 && !timeline.questions.some(({ options }) => Object.keys(options).length); // a pick by one press needs no map
  if (!mine.timeline) listForks(timeline.forks ?? []);
  Object.assign(mine, { version, timeline, events, maps, hasRoute, problem: null });
  const changes = (timeline.memory_changes ?? []).map(([from, to]) => ({ kind: "memory", title: "Memory changed", from, to }));
  const last = Math.max(0, timeline.steps - 1);
  Object.assign(view, { run: mine.name, step: follows ? last : Math.min(view.step, last) });
  view.timeline(timeline.steps, [...events, ...changes]);
  locate(view.step);
  drawUndecided(undecided);
}

function drawUndecided(calls) {
  $("undecided").hidden = !calls.length;
  write($("undecided-title"), `Step ${visit.timeline.steps} has ${counted(calls.length, "call")} and no decision`);
  if (visit.undecided === JSON.stringify(calls)) return;
  visit.undecided = JSON.stringify(calls);
  $("undecided-calls").replaceChildren(
    el("h2", {}, "Replies"), ...replies(calls, view),
    el("h2", {}, "Requests"), ...requests(calls, view));
}

/** Why there is no step on screen. Empty if there is one, or will be in a moment. */
function notice(trial) {
  if (!visit.name) return overview.blind ? "Waiting for a pair to be complete." : "";
  if (!trial) return `This study has no trial “${visit.name}”.`;
  if (trial.state === "waiting" && !trial.version) return `${trial.name} has not begun. This page opens it when it does.`;
  if (!isReadable(trial)) return `${trial.name} is ${trial.state}. ${trial.detail}`;
  return visit.problem ?? (visit.timeline?.steps === 0 ? `${trial.name} has no steps.` : "");
}

function drawTrial() {
  const trial = listed();
  const { actions, calls } = visit.timeline ?? {};
  $("trials").value = visit.name;
  write($("notice"), notice(trial));
  $("notice").hidden = !$("notice").textContent;
  write($("ending"), isReadable(trial) ? `${stateOf(trial)}. ${trial.detail ?? ""}` : "");
  const totals = actions == null ? [] : [counted(actions, "action"), counted(calls, "call"), trial?.spent];
  write($("totals"), totals.filter(Boolean).join(" · ").replace(/unknown$/, "cost unknown"));
  drawFollowing();
}

function drawFollowing() {
  const live = visit && !trouble && isLive(listed());
  write($("following"), !live ? "" : isAtEnd() ? "This page follows it." : "Press End to follow it.");
}

function drawConnection() {
  const since = new Date(heardAt).toLocaleTimeString();
  if (trouble) say(`Not following since ${since}. ${trouble} Trying again.`, "bad");
  else say("Up to date", "good");
  document.body.classList.toggle("stale", Boolean(trouble));
  drawFollowing();
}

async function takeOverview() {
  const earlier = overview;
  overview = await api("trials");
  view.pictures = overview.pictures;
  document.body.classList.toggle("no-pictures", !overview.pictures);
  $("no-pictures").hidden = overview.pictures;
  $("blind").hidden = !overview.blind;
  drawOverview(overview, pick);
  const isAnother = earlier && earlier.edition !== overview.edition;
  if (isAnother && earlier.edition && !listed()) history.replaceState(null, "", location.pathname);
  if (isAnother || !visit?.name) fromAddress();
  else if (view.run && !isReadable(listed())) turnTo(visit.name);
  drawTrial();
}

async function turn() {
  try {
    await takeOverview();
    await loadTrial();
    for (const image of document.images) {
      if (image.src && image.complete && !image.naturalWidth) image.src = image.src; // it failed to load
    }
    heardAt = Date.now();
    trouble = null;
  } catch (error) {
    trouble = error instanceof NoAnswer ? "The server did not answer." : error.message;
  }
  drawConnection();
  setTimeout(turn, overview?.behind && !trouble ? CATCHING_UP_MILLISECONDS : TURN_MILLISECONDS);
}

// A request that hangs has not failed yet, but the page is no longer up to date.
setInterval(() => {
  if (trouble || Date.now() - heardAt < STALE_MILLISECONDS) return;
  trouble = "The server is slow to answer.";
  drawConnection();
}, TURN_MILLISECONDS);

// The frames stick below the header, and a control in focus must scroll clear of both.
const covers = new ResizeObserver(() => {
  const header = document.querySelector("header").offsetHeight;
  document.documentElement.style.setProperty("--header", `${header}px`);
  document.documentElement.style.setProperty("--covered", `${header + document.querySelector(".frames").offsetHeight}px`);
});
for (const cover of document.querySelectorAll("header, .frames")) covers.observe(cover);

// A panel opens below the frames, which may be out of sight.
addEventListener("toggle", ({ target }) => target.open && target.scrollIntoView(), true);

const toggle = (id) => () => ($(id).open = !$(id).open);
const toStep = (step) => step != null && view.go(step);
const memoryChanges = () => visit?.timeline?.memory_changes ?? [];
const toTrial = (by) => () => {
  const option = $("trials").options[$("trials").selectedIndex + by];
  return option && open(option.value);
};
async function toNextMiss() {
  const misses = visit?.events.filter(isMiss) ?? [];
  await toStep((misses.find(({ from }) => from > view.step) ?? misses[0])?.from);
  $("card").scrollIntoView({ block: "nearest" });
}
$("next-miss").onclick = toNextMiss;
keys({
  w: toNextMiss,
  "]": () => toStep(visit?.events.find(({ from }) => from > view.step)?.from),
  "[": () => toStep(visit?.events.findLast(({ from }) => from < view.step)?.from),
  ".": () => toStep(memoryChanges().filter(([, to]) => to > view.step).map(([from]) => Math.max(from, view.step + 1))[0]),
  ",": () => toStep(memoryChanges().filter(([from]) => from < view.step).map(([, to]) => Math.min(to, view.step - 1)).at(-1)),
  j: toTrial(1),
  k: toTrial(-1),
  t: toggle("trial-list"),
  r: toggle("calls"),
  p: toggle("request"),
  o: toggle("oracle"),
  f: toggle("fork"),
  u: toggle("undecided"),
});
$("trials").onchange = () => pick($("trials").value);
addEventListener("hashchange", ({ newURL }) => {
  if (!overview) return; // the first turn reads the address
  fromAddress(new URL(newURL)); // the timer may have written over it since
  return loadTrial();
});
turn();
