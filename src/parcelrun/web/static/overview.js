// The study as a whole: how its run stands, what it has spent, and the state of each trial.

import { $, counted, el, words, write } from "./page.js";

const TROUBLE = ["retrying", "paused", "interrupted", "damaged", "missing"];
let drawnNames = null;

export const stateOf = ({ state, stop }) => (stop ? `Ended: ${words(stop).toLowerCase()}` : words(state));

/** Draws an overview. Rows change in place, so the focus and an open list stay as they are. */
export function drawOverview({ study, blind, headline, spent, simulated, behind, milestones, trials }, open) {
  write($("study"), study ?? (blind ? "Blind study" : "Parcelrun"));
  write($("headline"), headline.text);
  $("headline").className = headline.stopped ? "bad" : "";
  const total = spent ? `${simulated ? "Simulated spend" : "Spent"} so far: ${spent}.` : "";
  write($("spent"), behind ? "Adding up the spend…" : total);
  $("trial-list").hidden = $("trials").hidden = !trials.length;

  const names = trials.map(({ name }) => name);
  if (drawnNames !== `${names}`) {
    drawnNames = `${names}`;
    $("trials").replaceChildren(...names.map((name) => new Option(name, name)));
    $("rows").replaceChildren(...names.map((name) =>
      el("tr", {},
        el("td", {}, el("button", { className: "link", onclick: () => open(name) }, name)),
        el("td", {}, el("span"), el("small")), el("td"), el("td"), el("td"))));
  }
  const counts = new Map();
  trials.forEach((trial, index) => {
    counts.set(trial.state, (counts.get(trial.state) ?? 0) + 1);
    const length = trial.steps == null ? "" : `, ${counted(trial.steps, "step")}`;
    const score = milestones && trial.milestones != null ? `${trial.milestones} of ${milestones}` : "";
    write($("trials").options[index], [trial.name, score, `${stateOf(trial)}${length}`].filter(Boolean).join(" · "));
    const [, state, reached, steps, cost] = $("rows").rows[index].cells;
    write(state.firstChild, stateOf(trial));
    state.firstChild.className = TROUBLE.includes(trial.state) ? "bad" : "";
    write(state.lastChild, trial.detail ?? "");
    write(reached, score);
    write(steps, `${trial.steps ?? ""}`);
    write(cost, trial.spent ?? "");
  });
  write($("states"), [...counts].map(([state, count]) => `${count} ${state}`).join(", "));
}
