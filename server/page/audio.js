// Bitstreams and originals, as tracks that can be read by range.

import { openInWorker } from "../player/in-worker.js";
import { playableRate, resampled } from "../player/resample.js";
import * as api from "./api.js";

// The browser holds these as floats, so the limits bound its memory.
const SERVER_DECODE_SAMPLES = 30e6;
const ORIGINAL_SAMPLES = 150e6;
const MAX_LAG = 4096; // frames; above any encoder's delay
const PROBE = 4096;
const LAG_SEARCH_S = 10;

// Either sign will do, so that a bitstream damaged in its first bytes is still known for one.
export async function isBitstream(file) {
  const head = await file.slice(0, 160).text().catch(() => {
    throw new Error("that is a folder, or a file that cannot be read");
  });
  if (!head) throw new Error("that file is empty");
  const hasHeader = /__metadata__|"neaf":"\[|"data_offsets"/.test(head) || /^.{1,4}\0{4}\{"/s.test(head);
  return hasHeader || (file.name.endsWith(".safetensors") && /"dtype"|\0{4}/.test(head.slice(0, 12)));
}

const readerOf = (rows, shift = 0) => async (start, count) =>
  rows.map((row) => {
    const [part, from] = [new Float32Array(count), start + shift];
    if (from + count > 0) part.set(row.subarray(Math.max(from, 0), from + count), Math.max(-from, 0));
    return part;
  });

async function readAudio(blob, rate) {
  const buffer = await new OfflineAudioContext(1, 1, rate).decodeAudioData(await blob.arrayBuffer());
  return Array.from({ length: buffer.numberOfChannels }, (_, channel) => buffer.getChannelData(channel));
}

// `read` is for playing and `scan` for the spectrogram, so that neither waits for the other.
export async function openDecoded(bitstream, { signal, salvage }) {
  try {
    const both = [0, 1].map(() => openInWorker(bitstream, { signal, salvage }));
    const [player, scanner] = await Promise.all(both);
    const { info } = player, rate = playableRate(info.rate), gaps = await scanner.gaps();
    if (gaps.length && !salvage) throw Object.assign(new Error(gaps[0].cause), { salvageable: true });
    const [read, scan] = [player, scanner].map((each) => resampled(each.read, info.rate, rate));
    return { info, rate, frames: Math.ceil((info.frames * rate) / info.rate), gaps, read, scan };
  } catch (error) {
    if (error.name !== "ModelError") throw error;
    return decodeOnServer(bitstream, signal);
  }
}

async function decodeOnServer(bitstream, signal) {
  const info = await api.inspect(bitstream, signal), rate = playableRate(info.rate);
  const end = Math.floor(SERVER_DECODE_SAMPLES / rate / info.channels), isCut = end < info.duration;
  const options = { rate, sample_format: "f32", end: isCut ? end : "" };
  const rows = await readAudio(await api.decode(bitstream, options, { signal }), rate);
  const read = readerOf(rows);
  info.weightsBytes = info.weights_size;
  return { info, rate, frames: rows[0].length, isCut, gaps: [], read, scan: read };
}

// The original, shifted to lie on the decoded audio, or else the reason why there is none. Browser
// and server may disagree on how much of an MP3's or an M4A's start is the encoder's delay.
export async function openOriginal(file, { info, rate, frames, scan }) {
  if (!file) return { reason: "The original is not kept once the page has been left" };
  if (info.duration * rate * info.channels > ORIGINAL_SAMPLES) return { reason: "The original is too long to hold" };
  const rows = await readAudio(file, rate).catch(() => []);
  if (rows.length !== info.channels) return { reason: "This browser cannot open the original" };
  const [opening] = await scan(0, Math.min(LAG_SEARCH_S * rate, frames));
  return { read: readerOf(rows, findLag(rows[0], opening)) };
}

function findLag(original, decoded) {
  const last = Math.min(original.length, decoded.length) - MAX_LAG - PROBE;
  if (last <= MAX_LAG) return 0;
  let loudest = MAX_LAG;
  for (let i = MAX_LAG; i < last; i++) {
    if (Math.abs(decoded[i]) > Math.abs(decoded[loudest])) loudest = i;
  }
  const mismatch = (lag, bound) => {
    let sum = 0;
    for (let i = loudest; i < loudest + PROBE && sum < bound; i++) {
      sum += (original[i + lag] - decoded[i]) ** 2;
    }
    return sum;
  };
  // No shift is nearly always right, so another has to be plainly better.
  let [best, least] = [0, 0.5 * mismatch(0, Infinity)];
  for (let lag = -MAX_LAG; lag <= MAX_LAG; lag++) {
    const found = mismatch(lag, least);
    if (found < least) [best, least] = [lag, found];
  }
  return best;
}
