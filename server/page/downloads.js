// Saving a result, as its bitstream or as audio.

import * as api from "./api.js";
import { $, bytes, element } from "./text.js";

const USUAL_OPTIONS = ["local-kan", "listening", "normal"];
const REPEAT_MS = 2000; // a click this soon after the last is the same wish

let saving = false;

// Results of one file differ in their names.
function stem({ name, job }) {
  const bare = name.replace(/\.[^.]*$/, "");
  if (!job) return bare;
  const { model, tune, effort } = job.options;
  const unusual = [model, tune, effort].filter((option) => option && !USUAL_OPTIONS.includes(option));
  return [bare, `${job.result.bitrate.toFixed(1)}kbps`, ...unusual].join("-");
}

function save(content, download) {
  const href = content instanceof Blob ? URL.createObjectURL(content) : content;
  Object.assign(element("a"), { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const saveBitstream = (result) => save(result.bitstream, `${stem(result)}.safetensors`);

// The browser streams a job's audio to disk. A dropped file has no job, so its audio is collected.
export async function saveAudio(result, options) {
  if (saving) return;
  const say = (text) => ($("saving").textContent = text);
  const name = `${stem(result)}-${options.rate}Hz.${options.format}`;
  const onDownload = (loaded) => say(`Decoding: ${bytes(loaded)} so far`);
  $("save-audio").ariaDisabled = saving = true;
  say("Decoding");
  try {
    const content = result.job
      ? api.audioLink(result.job.id, options)
      : api.decode(result.bitstream, { ...options, salvage: result.decoded.gaps.length > 0 }, { onDownload });
    save(await content, name);
    say("The download has started.");
    await api.pause(REPEAT_MS);
  } finally {
    say("");
    $("save-audio").ariaDisabled = saving = false;
  }
}
