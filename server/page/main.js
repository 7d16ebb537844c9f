// Choosing a file, and taking it through a job.

import * as api from "./api.js";
import { isBitstream } from "./audio.js";
import * as recent from "./recent.js";
import { record } from "./recorder.js";
import { markEarlier, pause, showResult } from "./result.js";
import { $, bytes, clock, element, sentence, span } from "./text.js";

const CONNECT_MS = 5000;

let file = null; // the audio to encode
let task = null; // the AbortController of the encode under way; only Cancel aborts it
let uploading = false;
let stopRecording = null;
let latest = {}; // the last job that this page started: its id and its audio

function say({ error, notice = "" } = {}) {
  $("error").textContent = error ? sentence(error) : "";
  $("notice").textContent = notice;
  $("salvage").hidden = !error?.salvageable;
}

const showError = (error) => say({ error });

// Encode stays in its place and keeps the focus, so a second press lands on nothing else.
function showState() {
  $("working").hidden = !task;
  $("encode").disabled = !file && !stopRecording;
  $("encode").ariaDisabled = Boolean(task);
  const entries = recent.list();
  $("recent").hidden = !entries.length;
  $("recent").querySelector("ul").replaceChildren(...entries.map(recentItem));
}

function recentItem(entry) {
  const when = new Date(entry.created).toLocaleString([], { dateStyle: "short", timeStyle: "medium" });
  const button = element("button", entry.name, " ", element("small", when));
  Object.assign(button, { type: "button", disabled: Boolean(task) });
  button.onclick = () => run((signal) => finish(entry, signal));
  return element("li", button);
}

function stage(text, share = $("progress").value) {
  if ($("stage").textContent !== text) $("stage").textContent = text;
  $("progress").value = share;
}

const onTrouble = (error) => stage(`${sentence(error)} Trying again.`);

async function run(work) {
  if (task) return;
  const { signal } = (task = new AbortController());
  say();
  stage("Starting", 0);
  markEarlier();
  showState();
  await work(signal).catch((error) => say(signal.aborted ? { notice: "The encode was cancelled." } : { error }));
  const hadFocus = $("working").contains(document.activeElement);
  task = null;
  showState();
  if (hadFocus) $(file ? "encode" : "choose").focus();
}

async function encode(signal) {
  if (stopRecording) await toggleRecording();
  const audio = file, options = Object.fromEntries(new FormData($("setup")));
  uploading = true;
  const onUpload = (share) => stage("Uploading", share);
  const job = await api.submit(audio, options, { signal, onUpload, onTrouble }).finally(() => (uploading = false));
  const entry = { id: job.id, name: audio.name, size: audio.size, created: job.created_at };
  latest = { id: job.id, audio };
  recent.add(entry);
  await finish(entry, signal);
}

function onJob({ state, progress, eta_s }) {
  const left = eta_s >= 2 ? `, about ${span(Math.round(eta_s))} left` : "";
  stage(state === "queued" ? "Waiting for a worker" : `Fitting${left}`, progress);
}

// Follows a job, new or from before a reload, to its result.
async function finish(entry, signal) {
  const { id } = entry;
  recent.markOpened(id);
  const job = await api.follow(id, { signal, onJob, onTrouble }).catch((error) => {
    if (signal.aborted) return api.cancel(id, { onTrouble });
    if (error.status === 404) recent.forget(id);
    throw error;
  });
  if (!job.result) recent.forget(id);
  signal.throwIfAborted();
  if (!job.result) throw new Error(job.error?.detail ?? "the encode was cancelled from elsewhere");
  stage("Decoding", 1);
  const bitstream = await api.bitstream(id, { signal, onTrouble });
  await showResult({ ...entry, audio: latest.id === id && latest.audio, bitstream, job }, signal);
  $("notice").textContent = `${entry.name} is ready.`;
}

async function take(given) {
  const playable = await isBitstream(given);
  file = playable ? null : given;
  $("file-name").textContent = given.name;
  $("file-note").textContent = `${playable ? "bitstream, " : ""}${bytes(given.size)}`;
  say();
  markEarlier();
  showState();
  if (!playable) return task || $("encode").focus();
  const show = (salvage) => showResult({ name: given.name, bitstream: given, job: null, salvage });
  $("salvage").onclick = () => show(true).then(() => say(), showError);
  await show(false);
}

async function toggleRecording() {
  const stop = stopRecording, focused = document.activeElement;
  if (!stop) pause();
  say();
  $("record").disabled = true;
  try {
    stopRecording = stop ? null : await record((seconds, peak) => {
      $("elapsed").textContent = clock(seconds);
      $("level").value = Math.sqrt(peak);
    });
  } finally {
    $("record").disabled = false;
    focused.focus();
  }
  document.body.classList.toggle("recording", !stop);
  $("meter").hidden = Boolean(stop);
  $("record").textContent = stop ? "Record" : "Stop recording";
  showState();
  if (stop) await take(await stop());
}

async function connect() {
  const { models, limits, workers } = await api.info();
  if (!$("model").length) $("model").append(...models.map((model) => new Option(model)));
  Object.assign($("rate"), { min: limits.min_rate_hz, max: limits.max_rate_hz });
  const devices = [...new Set(workers.map(({ device }) => device))].join(", ");
  const count = workers.length === 1 ? "1 worker" : `${workers.length} workers`;
  $("workers").textContent = workers.length ? `${count} on ${devices}` : "no worker yet";
}

$("choose").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  if (target.files[0]) take(target.files[0]).catch(showError);
  target.value = ""; // so that choosing the same file again counts as a change
};
$("record").onclick = () => toggleRecording().catch(showError);
$("cancel").onclick = () => task?.abort();
$("setup").onsubmit = (event) => {
  event.preventDefault();
  if (file || stopRecording) run(encode);
};
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  const dropped = event.type === "drop" && event.dataTransfer.files[0];
  if (dropped) take(dropped).catch(showError);
};
// The job outlives the page, but a take or an upload does not.
window.onbeforeunload = (event) => void ((uploading || stopRecording) && event.preventDefault());

async function stayConnected() {
  try {
    await connect();
  } catch (error) {
    $("workers").textContent = "not connected";
    if (error.status === undefined) return showError(error); // no key was given
  }
  setTimeout(stayConnected, CONNECT_MS);
}

stayConnected();
showState();
if (recent.opened()) run((signal) => finish(recent.opened(), signal));
