// One person's tasks, and their labels as the server has them on its disk.

import { NoAnswer, api, hex } from "./page.js";

/**
 * A task has an `id`, a `run`, and one of three kinds:
 * an "error" to judge, a trial to "mark" with milestones and rooms, or a "guess" at a trial's condition.
 */
export class Work {
  #added = []; // tasks for errors that were added on this page, saved or not
  #saves = 0;
  unannounced = new Set(); // the keys of labels that came from elsewhere, until the rater is told

  /** Reads everything afresh, since another tab or a rater may have changed it. False if a save overtook it. */
  async load() {
    const saves = this.#saves;
    const fresh = await api("work");
    if (saves !== this.#saves) return false;
    for (const [key, { label_id }] of Object.entries(fresh.labels)) {
      if (this.labels && this.labels[key]?.label_id !== label_id) this.unannounced.add(key);
    }
    Object.assign(this, fresh);
    this.tasks = this.disputes ? this.disputes.map((dispute) => this.#disputeTask(dispute)) : this.#ownTasks();
    return true;
  }

  /** Saves a label in place of the one under `key`. It is refused while the rater does not know of that one. */
  async save(task, key, answer) {
    if (this.unannounced.has(key)) throw new Error("another tab has answered this");
    this.#saves++;
    const sight = { replaces: this.labels[key]?.label_id, disputed: task.given?.map((label) => label.label_id) };
    const send = () => api("labels", { rater: this.rater, run_id: task.run, ...sight, ...answer });
    // Perhaps only the reply was lost. The server stores a label once, however often it is sent.
    const saved = await send().catch((error) => (error instanceof NoAnswer ? send() : Promise.reject(error)));
    Object.assign(this.labels, saved);
  }

  /** A new task for an error that the rater found at this step. */
  add(run, step) {
    const id = hex(crypto.getRandomValues(new Uint8Array(8)));
    const task = { id, kind: "error", run, added: true, blank: { start_step: step, recovery_step: step } };
    this.#added.push(task);
    this.tasks.push(task);
    return task;
  }

  /** Forgets an added error that was never saved. */
  drop(task) {
    this.#added = this.#added.filter(({ id }) => id !== task.id);
    this.tasks = this.tasks.filter(({ id }) => id !== task.id);
  }

  /** The keys of the labels that a task needs. */
  owed = ({ kind, id, run, milestones, rooms }) =>
    kind === "mark" ? [...milestones.map((milestone) => `${run}:${milestone}`), ...(rooms ? [id] : [])] : [id];
  isOpen = (task) => this.owed(task).some((key) => !this.labels[key]);
  /** Whether a confirmed error still waits for the question about the prompt. */
  isUnfinished = ({ id }) => this.labels[id]?.verdict === "CONFIRMED" && this.labels[id].in_prompt == null;
  hasOpened = (run, part) => `${run}+${part}` in this.labels;
  ofKind = (kind) => Object.values(this.labels).filter((label) => label.kind === kind);
  trialNumber = (run) => Object.keys(this.brief.runs).indexOf(run) + 1;

  /** The next task to do, from this place on. Prompts come last, because they reveal the condition. */
  nextTask(place) {
    const ahead = [...this.tasks.slice(place), ...this.tasks.slice(0, place)];
    return ahead.find((task) => this.isOpen(task) && task.kind !== "guess") ?? ahead.find(this.isOpen) ?? ahead.find(this.isUnfinished);
  }

  #ownTasks() {
    const { windows, runs, rooms, groups } = this.brief;
    const milestones = Object.keys(this.brief.milestones);
    const played = Object.keys(runs).filter((run) => runs[run].steps);
    const marked = milestones.length || rooms ? played : [];
    const guessed = groups ? played : [];
    const known = new Set([...Object.keys(windows), ...this.#added.map(({ id }) => id)]);
    const addedElsewhere = this.ofKind("error").filter((label) => !known.has(label.error_id));
    return [
      ...Object.entries(windows).map(([id, blank]) => ({ id, kind: "error", run: blank.run_id, blank })),
      ...marked.map((run) => ({ id: run, kind: "mark", run, milestones, rooms })),
      ...guessed.map((run) => ({ id: `${run}?`, kind: "guess", run })),
      ...addedElsewhere.map((label) => ({ id: label.error_id, kind: "error", run: label.run_id, added: true })),
      ...this.#added,
    ];
  }

  #disputeTask({ key: id, labels: given, beside }) {
    const { run_id: run, milestone, start_step, recovery_step, evidence } = given[0];
    if (milestone) return { id, kind: "mark", run, given, milestones: [milestone] };
    return { id, kind: "error", run, given, beside, blank: this.brief.windows[id] ?? { start_step, recovery_step, evidence } };
  }
}
