// Choosing a file, and taking it through a job.

import * as api from "./api.js";
import { isBitstream, record } from "./audio.js";
import { pause, showResult } from "./result.js";
import { $, bytes, sentence, span } from "./text.js";

let file = null; // the audio to encode
let task = null; // the AbortController of what is under way
let stopRecording = null;

function showError(error) {
  $("error").textContent = sentence(error);
}

function showTask(controller) {
  task = controller;
  $("working").hidden = !task;
  $("encode").hidden = Boolean(task);
  $("encode").disabled = !file;
}

// One thing at a time: starting another cancels this one.
async function run(work) {
  task?.abort();
  const mine = new AbortController();
  const stage = (text, share = 0) => {
    if (task !== mine) return;
    $("stage").textContent = text;
    $("progress").value = share;
  };
  $("error").textContent = "";
  showTask(mine);
  $("cancel").focus();
  let failure = null;
  await work(mine.signal, stage).catch((error) => (failure = error));
  if (task !== mine) return;
  showTask(null);
  if (failure) {
    showError(failure);
    $("choose").focus();
  }
}

function cancel() {
  task?.abort();
  showTask(null);
  $(file ? "encode" : "choose").focus();
}

async function take(given) {
  const playable = await isBitstream(given);
  file = playable ? null : given;
  $("file-name").textContent = given.name;
  $("file-note").textContent = `${playable ? "bitstream, " : ""}${bytes(given.size)}`;
  $("error").textContent = "";
  cancel();
  if (!playable) return;
  await run(async (signal, stage) => {
    stage("Decoding");
    await showResult(given, given, null, signal);
  });
}

async function encode(signal, stage) {
  const audio = file;
  stage("Uploading");
  await connect();
  const { job, bitstream } = await api.encode(audio, Object.fromEntries(new FormData($("setup"))), {
    signal,
    onUpload: (share) => stage("Uploading", share),
    onJob: ({ state, progress, eta_s }) => {
      const left = eta_s >= 2 ? `, about ${span(Math.round(eta_s))} left` : "";
      stage(state === "queued" ? "Waiting for a worker" : `Fitting${left}`, progress);
    },
  });
  stage("Decoding", 1);
  await showResult(audio, bitstream, job, signal);
}

async function toggleRecording() {
  const stop = stopRecording;
  if (!stop) pause();
  $("record").disabled = true;
  try {
    stopRecording = stop ? null : await record();
  } finally {
    $("record").disabled = false;
    $("record").focus();
  }
  document.body.classList.toggle("recording", !stop);
  $("record").textContent = stop ? "Record" : "Stop recording";
  if (stop) await take(await stop());
}

async function connect() {
  const { models, limits, workers } = await api.info();
  if (!$("model").length) $("model").append(...models.map((model) => new Option(model)));
  Object.assign($("rate"), { min: limits.min_rate_hz, max: limits.max_rate_hz });
  const devices = [...new Set(workers.map(({ device }) => device))].join(", ");
  const count = workers.length === 1 ? "1 worker" : `${workers.length} workers`;
  $("workers").textContent = workers.length ? `${count} on ${devices}` : "no worker yet";
  if (file?.size > limits.max_upload_bytes) {
    throw new Error(`this server takes files of up to ${bytes(limits.max_upload_bytes)}`);
  }
}

$("choose").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  if (target.files[0]) take(target.files[0]).catch(showError);
  target.value = ""; // so that choosing the same file again counts as a change
};
$("record").onclick = () => toggleRecording().catch(showError);
$("cancel").onclick = cancel;
$("setup").onsubmit = (event) => {
  event.preventDefault();
  if (file) run(encode);
};
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  const dropped = event.type === "drop" && event.dataTransfer.files[0];
  if (dropped) take(dropped).catch(showError);
};
connect().catch(showError);
