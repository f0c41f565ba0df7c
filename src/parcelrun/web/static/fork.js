// The `fork` command for the step and entry on screen.

import { $, api, write } from "./page.js";

const ENTRY_CHARS = 70; // of an entry, in the list to choose from
let moment = null;
let drawings = 0; // the answer to an earlier one is dropped

/** A word as a POSIX shell takes it. A control character is spelled out, since a terminal would obey it. */
export function quoted(word) {
  if (/^[\w@%+:,./-]+$/.test(word)) return word;
  const spelled = (char) => [...new TextEncoder().encode(char)].map((byte) => `\\${byte.toString(8).padStart(3, "0")}`).join("");
  return `'${word.replaceAll("'", `'"'"'`).replace(/\p{Cc}/gu, (char) => `'$'${spelled(char)}''`)}'`;
}

/** `entries` are the key and JSON of each entry that the step was shown. */
export function offerFork(trial, step, entries) {
  const chosen = $("entry").value;
  const before = new Map(moment?.entries).get(chosen);
  moment = { trial, step, entries: new Map(entries) };
  $("entry").replaceChildren(...entries.map(([key, json]) => new Option(`${key}: ${json.slice(0, ENTRY_CHARS)}`, key, false, key === chosen)));
  for (const option of $("edit").options) option.disabled = option.value !== "wipe" && !entries.length;
  if (!entries.length) $("edit").value = "wipe";
  if (before != null && before === moment.entries.get(chosen)) draw(); // and keep what was typed
  else chooseEntry();
}

function chooseEntry() {
  $("content").value = moment.entries.get($("entry").value) ?? "";
  draw();
}

/** Shows the command, or else why `fork` would refuse it. The server is asked only while the panel is open. */
async function draw() {
  const mine = ++drawings;
  const edit = $("edit").value;
  $("entry-label").hidden = edit === "wipe";
  $("content").hidden = edit !== "set";
  $("copy").disabled = true;
  for (const id of ["command", "refusal", "copied"]) write($(id), "");
  if (!$("fork").open || !moment) return;
  const wanted = { step: moment.step, edit, key: $("entry").value, content: $("content").value.replace(/[\n\t]/g, " ") };
  const answer = await api(`runs/${moment.trial}/fork`, wanted).catch((error) => error);
  if (mine !== drawings) return;
  if (answer instanceof Error) return write($("refusal"), answer.message);
  write($("command"), answer.map(quoted).join(" "));
  $("copy").disabled = false;
}

$("fork").ontoggle = $("edit").onchange = $("content").oninput = draw;
$("entry").onchange = chooseEntry;
$("copy").onclick = () =>
  navigator.clipboard.writeText($("command").textContent).then(
    () => write($("copied"), "Copied."),
    () => write($("copied"), "The browser refused. Select the command and copy it."));
