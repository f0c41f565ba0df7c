// One decision of one trial, and the timeline that moves through it.

import { $, api, el, fields, keys } from "./page.js";

const PLAY_MILLISECONDS = 220;
const NUMBERS = new Intl.NumberFormat("en"); // slow to make
const PLACES = 200; // along the timeline, each about as wide as the narrowest mark

export class StepView {
  run = null;
  step = 0;
  steps = Infinity; // until the timeline is known
  reached = null; // the oracle's milestones with their steps, where a page wants them shown
  pictures = true; // false where the study holds none
  onshow = () => {};
  #openings = 0; // a step that was asked for before the last one is not shown
  #wanted = false; // a step has been asked for since the last request went out
  #loading = false;
  #player = null;

  constructor() {
    const button = (label, title, by) => el("button", { title, ariaLabel: title, onclick: () => this.go(this.step + by) }, label);
    const choose = (event) => this.go(Number(event.target.value) || 0);
    const figure = (id) => el("figure", {}, el("img", { id, alt: "", onclick: () => enlarge($(id).src) }), el("figcaption", { id: `${id}-caption` }));
    $("stage").prepend(
      el("div", { className: "frames" }, figure("before"), figure("after")),
      el("div", { id: "marks" }),
      el("input", { id: "scrub", type: "range", min: 0, max: 0, ariaLabel: "Step", oninput: choose }),
      el("div", { className: "row" },
        button("←", "Previous step", -1),
        el("button", { id: "play", title: "Space", onclick: () => this.play() }, "Play"),
        button("→", "Next step", 1),
        el("label", {}, "Step ", el("input", { id: "step", type: "number", min: 0, onchange: choose })),
        el("span", { id: "last", className: "quiet" }),
        el("span", { id: "legend", className: "quiet" })),
      el("div", { className: "strips" }, el("div", { id: "also-sent", className: "strip" }), el("div", { id: "presses", className: "strip" })),
      el("dl", { id: "said" }),
      el("details", { id: "memory", hidden: true }, el("summary", {}, "Memory ", el("kbd", {}, "m")), el("div", { id: "records" })),
    );
    const move = (by) => (event) => this.go(this.step + by * (event.shiftKey ? 10 : 1));
    keys({
      ArrowLeft: move(-1),
      ArrowRight: move(1),
      Home: () => this.go(0),
      End: () => this.go(Number($("scrub").max)),
      " ": () => this.play(),
      m: () => ($("memory").open = !$("memory").open),
    });
  }

  url = (frame) => `api/runs/${this.run}/frames/${frame}.png`;
  has = (step) => Number.isInteger(step) && step >= 0 && step < this.steps;
  scene = (step) => api(`runs/${this.run}/steps/${step}`);

  /** A small picture with its caption. */
  thumbnail(src, ...caption) {
    const picture = this.pictures && el("button", { className: "picture", title: "Enlarge", onclick: () => enlarge(src) },
      el("img", { src, alt: "A screenshot" }));
    return el("figure", {}, picture, el("figcaption", {}, ...caption));
  }

  /** Shows no trial, and nothing of the last one. */
  close() {
    this.play(false);
    this.#openings++;
    this.#wanted = false;
    Object.assign(this, { run: null, step: 0 });
    this.timeline(0, []);
    delete $("stage").dataset.shown;
    for (const id of ["before", "after"]) $(id).removeAttribute("src");
  }

  open(run, step, steps = Infinity) {
    this.play(false);
    this.#openings++;
    Object.assign(this, { run, steps });
    return this.go(step);
  }

  /** Asks for one step at a time, always the latest wanted, so a held key never queues up. */
  async go(step) {
    if (!this.run || !this.steps) return;
    this.step = Math.max(0, Math.min(Math.floor(step), this.steps - 1));
    $("step").value = $("scrub").value = this.step;
    this.#wanted = true;
    if (this.#loading) return;
    this.#loading = true;
    try {
      while (this.#wanted) {
        this.#wanted = false;
        const { step } = this;
        const opening = this.#openings;
        const scene = await this.scene(step);
        if (opening === this.#openings) this.#show(scene, step);
      }
    } finally {
      this.#loading = false;
    }
  }

  play(on = !this.#player) {
    clearInterval(this.#player);
    const advance = () => (this.step + 1 < this.steps ? this.go(this.step + 1) : this.play(false));
    this.#player = on ? setInterval(advance, PLAY_MILLISECONDS) : null;
    $("play").textContent = on ? "Pause" : "Play";
  }

  /** Each mark has a kind, a title, a step `from`, and perhaps a step `to`. */
  timeline(steps, marks) {
    this.steps = steps;
    $("step").max = $("scrub").max = Math.max(0, steps - 1);
    $("scrub").value = this.step;
    $("last").textContent = steps ? `of ${NUMBERS.format(steps - 1)}` : "";
    const share = (count) => `${(100 * count) / Math.max(1, steps - 1)}%`;
    $("marks").replaceChildren(...merged(marks, steps).map(({ kind, title, from, to }) => {
      const mark = el("i", { className: kind, title, onclick: () => this.go(from) });
      Object.assign(mark.style, { left: share(from), width: share(Math.max(0, Math.min(to, steps - 1) - from)) });
      return mark;
    }));
    const kinds = [...new Set(marks.map((mark) => mark.kind))];
    $("legend").replaceChildren(...kinds.map((kind) => el("span", {}, el("i", { className: kind }), kind)));
  }

  #show(scene, step) {
    const { presses } = scene;
    if (this.pictures) {
      $("before").src = this.url(scene.frame);
      $("after").src = this.url(presses.at(-1)[1]);
    }
    $("before-caption").textContent = `The screen sent at step ${step}`;
    $("after-caption").replaceChildren("After it pressed ", ...presses.map(([button]) => el("kbd", {}, button)));
    $("presses").replaceChildren(...presses.slice(0, -1).map(([button, frame], index) =>
      this.thumbnail(this.url(frame), `Not sent: after press ${index + 1}, `, el("kbd", {}, button))));
    const verified = this.reached && Object.keys(this.reached).filter((id) => this.reached[id] < step);
    fields($("said"), {
      ...(scene.observation && !scene.is_outside && spoken(scene)),
      "Verified done": verified && (verified.join(", ") || "–"),
    });
    $("memory").hidden = !scene.memory;
    if (scene.memory) {
      $("records").replaceChildren(
        el("h3", {}, "Changes by this decision"),
        list(scene.changes.map(([what, record]) => el("li", {}, el("b", {}, what), " ", record))),
        el("h3", {}, scene.is_outside ? "Its files before this decision" : "Entries in its prompt"),
        list(scene.memory.map((record) => el("li", {}, record))),
      );
    }
    $("stage").dataset.shown = `${this.run}/${step}`;
    this.onshow(scene, step);
  }
}

/** Marks of one kind that begin at one place would cover each other, so the first stands for all. */
function merged(marks, steps) {
  const placed = new Map();
  for (const { kind, title, from, to = from } of marks) {
    const place = `${kind} ${Math.floor((from * PLACES) / steps)}`;
    const first = placed.get(place) ?? { kind, title, from, to };
    placed.set(place, { ...first, to: Math.max(first.to, to) });
  }
  return [...placed.values()];
}

/** Shows a picture as large as the window allows, until a click or Escape. */
function enlarge(src) {
  const dialog = el("dialog", { className: "enlarged", onclick: () => dialog.close(), onclose: () => dialog.remove() },
    el("img", { src, alt: "The screenshot, enlarged" }));
  document.body.append(dialog);
  dialog.showModal();
}

const spoken = ({ reason, goal, observation, claims }) => ({
  Reason: reason,
  Goal: goal,
  Place: `${observation.place} (${observation.screen}, certainty ${observation.certainty})`,
  Sees: observation.landmarks.join(", ") || "–",
  Change: observation.change,
  "Claims done": claims.join(", ") || "–",
});

export const list = (items) => (items.length ? el("ul", {}, ...items) : el("p", { className: "quiet" }, "None."));

export const milestoneMarks = (reached) =>
  Object.entries(reached).map(([title, from]) => ({ kind: "milestone", title, from }));
