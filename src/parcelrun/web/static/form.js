// The form for one memory error.

import { $, el, keys, words } from "./page.js";

const MOMENTS = { prior: ["e", "Earlier fact", "none"], start: ["d", "Decision", ""], recovery: ["r", "Recovery", "never"] };

export class ErrorForm {
  #inputs = $("error").elements;
  onchange = () => {};

  constructor(view, { types, symptoms }, meanings) {
    Object.assign(this, { view, meanings });
    const choose = (value) => () => $("in-prompt").hidden || this.#set("in_prompt", value);
    const actions = { y: choose(true), n: choose(false), s: () => this.#nextSeverity() };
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
    this.#inputs.symptom.append(...Object.entries(symptoms).map(([code, name]) => new Option(`${code} ${name}`, code)));
    keys(Object.fromEntries(Object.entries(actions).map(([key, act]) => [key, () => $("error").hidden || act()])));
    $("error").onsubmit = (event) => event.preventDefault();
    $("error").oninput = () => this.#changed();
  }

  /** From a label or a draft, or from a window, which has only its steps. */
  fill(label) {
    $("error").reset();
    const { start_step: start, recovery_step: recovery, evidence, prior_step } = label;
    const values = { ...label, start, recovery, prior: evidence ? evidence.prior_memory_step : prior_step };
    for (const name of [...Object.keys(MOMENTS), "type", "in_prompt", "severity", "symptom", "confidence"]) {
      this.#inputs[name].value = values[name] ?? "";
    }
    this.#refresh();
  }

  get answer() {
    const { type, in_prompt, severity, symptom } = this.#inputs;
    return {
      type: type.value || null,
      symptom: symptom.value || null,
      severity: severity.value || null,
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

  /** What is wrong with the steps, if anything. A browser reads a mistyped number as an empty field. */
  get problem() {
    for (const [name, [, title, placeholder]] of Object.entries(MOMENTS)) {
      const step = this.#number(name);
      const isBad = this.#inputs[name].validity.badInput || (step == null ? !placeholder : !this.view.has(step));
      if (isBad) return `give the step of the ${title.toLowerCase()} as a whole number from 0 to ${this.view.steps - 1}`;
    }
  }

  #number = (name) => (this.#inputs[name].value === "" ? null : Number(this.#inputs[name].value));

  #set(name, value) {
    this.#inputs[name].value = value;
    this.#changed();
  }

  #nextSeverity() {
    const { options, selectedIndex } = this.#inputs.severity;
    this.#set("severity", (options[selectedIndex + 1] ?? options[1]).value);
  }

  #changed() {
    this.#refresh();
    this.onchange();
  }

  #refresh() {
    $("meaning").textContent = this.meanings[this.#inputs.type.value] ?? "If this is an error, choose its type and severity.";
    $("severities").hidden = !this.#inputs.type.value;
    for (const name of Object.keys(MOMENTS)) this.#showFrame(name);
  }

  async #showFrame(name) {
    const { view } = this, step = this.#number(name), button = $(`${name}-frame`);
    const wanted = `${view.run}/${step}`;
    if (button.dataset.wanted === wanted && button.firstChild) return;
    button.dataset.wanted = wanted;
    button.replaceChildren();
    if (!view.has(step)) return;
    const { frame } = await view.scene(step);
    if (button.dataset.wanted === wanted) button.replaceChildren(el("img", { src: view.url(frame), alt: "" }));
  }
}
