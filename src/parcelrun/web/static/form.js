// The form for one memory error.

import { $, el, keys, say, words } from "./page.js";

const MOMENTS = { prior: ["e", "Earlier fact", "none"], start: ["d", "Decision", ""], recovery: ["r", "Recovery", "never"] };
const MINOR_STEPS = 5;

export class ErrorForm {
  #inputs = $("error").elements;
  #severityChosen = false;

  constructor(view, { types, symptoms }, meanings) {
    Object.assign(this, { view, meanings });
    const actions = { y: () => this.#set("in_prompt", true), n: () => this.#set("in_prompt", false) };
    for (const [name, [key, title, placeholder]] of Object.entries(MOMENTS)) {
      const visit = () => this.#number(name) != null && view.go(this.#number(name));
      actions[key] = visit;
      actions[key.toUpperCase()] = () => this.#set(name, view.step);
      $("moments").append(el("div", {},
        el("button", { type: "button", id: `${name}-frame`, onclick: visit, ariaLabel: `Go to: ${title}` }),
        el("label", {}, el("kbd", {}, key), ` ${title}`, el("input", { type: "number", name, min: 0, placeholder }))));
    }
    types.forEach((type, index) => {
      actions[index + 1] = () => this.#set("type", type);
      $("types").append(el("label", { className: "choice", title: meanings[type] ?? "" },
        el("input", { type: "radio", name: "type", value: type }), el("kbd", {}, `${index + 1}`), ` ${words(type)}`));
    });
    this.#inputs.symptom.append(...symptoms.map((symptom) => new Option(symptom)));
    keys(Object.fromEntries(Object.entries(actions).map(([key, act]) => [key, () => $("error").hidden || act()])));
    $("error").onsubmit = (event) => event.preventDefault();
    $("error").onchange = ({ target }) => {
      this.#severityChosen ||= target.name === "severity";
      if (target.matches("select")) target.blur();
      this.#changed();
    };
  }

  /** From a label, or from a window, which has only its steps. */
  fill(label) {
    $("error").reset();
    const { start_step: start, recovery_step: recovery, evidence, prior_step } = label;
    const values = { ...label, start, recovery, prior: evidence ? evidence.prior_memory_step : prior_step };
    for (const name of [...Object.keys(MOMENTS), "type", "in_prompt", "severity", "symptom", "confidence"]) {
      this.#inputs[name].value = values[name] ?? "";
    }
    this.#severityChosen = label.verdict === "CONFIRMED";
    this.#refresh();
  }

  get answer() {
    const { type, in_prompt, severity, symptom } = this.#inputs;
    return {
      type: type.value || null,
      symptom: symptom.value || null,
      severity: severity.value,
      in_prompt: in_prompt.value ? in_prompt.value === "true" : null,
      confidence: this.#number("confidence"),
      start_step: this.#number("start"),
      recovery_step: this.#number("recovery"),
      evidence: { prior_memory_step: this.#number("prior"), conflicting_decision_step: this.#number("start") },
    };
  }

  get marks() {
    const [prior, from, to] = Object.keys(MOMENTS).map((name) => this.#number(name));
    const span = { kind: "span", title: "From the decision to the recovery", from, to: to ?? Infinity };
    return prior == null ? [span] : [{ kind: "earlier", title: "Earlier fact", from: prior }, span];
  }

  #number = (name) => (this.#inputs[name].value === "" ? null : Number(this.#inputs[name].value));

  #set(name, value) {
    this.#inputs[name].value = value;
    this.#changed();
  }

  #changed() {
    say("Not saved until you give a verdict");
    this.#refresh();
    this.onchange();
  }

  #refresh() {
    const { view } = this, { run } = view;
    if (!this.#severityChosen) {
      const wasted = (this.#number("recovery") ?? view.steps) - this.#number("start");
      this.#inputs.severity.value = wasted > MINOR_STEPS ? "material" : "minor";
    }
    $("meaning").textContent = this.meanings[this.#inputs.type.value] ?? "If this is an error, choose its type.";
    Object.keys(MOMENTS).forEach(async (name) => {
      const step = this.#number(name), scene = step != null && (await view.scene(step));
      if (run === view.run && step === this.#number(name)) {
        $(`${name}-frame`).replaceChildren(scene ? el("img", { src: view.url(scene.frame), alt: "" }) : "");
      }
    });
  }
}
