// The result: its figures, the comparison by ear and by eye, and the downloads.

import { Playback } from "../player/playback.js";
import { playableRate, resampled } from "../player/resample.js";
import { openDecoded, openOriginal } from "./audio.js";
import { saveAudio, saveBitstream } from "./downloads.js";
import { drawScale, Spectrograms } from "./spectrogram.js";
import { $, bytes, clock, element, fillList, sentence, span } from "./text.js";

const GAINS = {
  original: { original: 1, decoded: 0 },
  decoded: { original: 0, decoded: 1 },
  difference: { original: 1, decoded: -1 },
};
// Further from the server's SNR than this, the browser's original is not what was encoded.
const SNR_TOLERANCE_DB = 0.5;
const SEEK_KEYS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 };

const figures = { original: $("original"), decoded: $("decoded"), difference: $("difference") };
const sides = Object.fromEntries([...document.getElementsByName("side")].map((s) => [s.value, s]));
let shown = null;
let player = null;
let frame = 0;
let asked = 0;

// `job` is null for a bitstream that was dropped; then there is no original, and it just plays.
export async function showResult({ name, size, audio, bitstream, job, salvage }, signal) {
  const [life, turn] = [new AbortController(), ++asked];
  let decoded, original;
  try {
    decoded = await openDecoded(bitstream, { signal: life.signal, salvage });
    original = job ? await openOriginal(audio, decoded) : {};
    signal?.throwIfAborted();
  } catch (error) {
    life.abort();
    throw error;
  }
  if (turn !== asked) return life.abort();
  player?.close();
  shown?.life.abort();
  const views = new Spectrograms(figures, decoded, original.read);
  shown = { name, size, bitstream, job, decoded, original, views, life };
  player = new Playback({ ...decoded, layout: decoded.info.layout }, (event, error) => {
    if (event === "error") showOutputError(error);
    showPosition();
  });
  player.tracks = { decoded: decoded.read, ...(original.read && { original: original.read }) };

  describe();
  $("rate").value = decoded.info.rate;
  $("output-error").textContent = $("earlier").textContent = "";
  sides.original.disabled = figures.original.hidden = figures.difference.hidden = !original.read;
  sides.difference.disabled = true;
  hear("decoded");
  views.draw();
  $("welcome").hidden = true;
  $("result").hidden = false;
  if (job) player.seek(0);
  else player.play();
  compare(shown).catch((error) => life.signal.aborted || showOutputError(error));
}

export function markEarlier() {
  if (shown) $("earlier").textContent = `This is an earlier result, of ${shown.name}.`;
}

export function pause() {
  player?.pause();
  if (player) showPosition();
}

async function compare({ views, job, original, life }) {
  $("views").ariaBusy = true;
  const snr = await views.scan(life.signal);
  $("views").ariaBusy = false;
  if (!original.read) return;
  const agrees = job.result.snr === null || Math.abs(snr - job.result.snr) < SNR_TOLERANCE_DB;
  sides.difference.disabled = figures.difference.hidden = !agrees;
  if (agrees) return;
  const reason = "this browser decodes the original differently from the server";
  $("notes").append(element("li", `There is no Difference: ${reason}, so it would not be the codec's error.`));
}

function describe() {
  const { name, size, bitstream, job, original, decoded } = shown, { info } = decoded;
  const layout = info.layout || (["mono", "stereo"][info.channels - 1] ?? `${info.channels} channels`);
  $("title").textContent = name;
  $("source").textContent = [layout, `${info.rate} Hz`, span(info.duration), info.model].join(" · ");
  const bitrate = bitstream.size / info.duration / 125;
  const pcmBytes = 2 * info.frames * info.channels;
  const rows = [
    ["Size", bytes(bitstream.size), job ? `from ${bytes(size)}` : `${bytes(pcmBytes)} as PCM`],
    ["Bitrate", `${bitrate.toFixed(1)} kbit/s`, `${(pcmBytes / bitstream.size).toFixed(1)}× below PCM`],
  ];
  if (job) {
    const { snr } = job.result;
    rows.push(
      ["SNR", snr === null ? "none" : `${snr.toFixed(1)} dB`, snr === null ? "it is silence" : "of a real decode"],
      ["Encoded in", job.fit_s < 1 ? `${Math.ceil(1000 * job.fit_s)} ms` : span(job.fit_s), `on ${job.device}`],
    );
  }
  fillList($("figures"), rows);

  const notes = (job?.warnings ?? []).map((message) => sentence({ message }));
  if (original.reason) notes.push(`${original.reason}, so it is not compared.`);
  if (decoded.isCut) notes.push(`The player holds the first ${span(decoded.frames / decoded.rate)}; downloads are whole.`);
  const lost = decoded.gaps.map(({ start, end }) => `${clock(start)} to ${clock(end)}`);
  if (lost.length) notes.push(`Salvaged, with silence from ${lost.join(", ")}.`);
  $("notes").replaceChildren(...notes.map((note) => element("li", note)));
  fillList($("details"), [
    ...Object.entries(info.tags).map(([tag, values]) => [tag, [values].flat().join("; ")]),
    ...(info.layers ?? []).map(({ kind, shape }, i) => [`Layer ${i + 1}`, `${kind}, ${shape.join(" × ")}`]),
    ["Weights", bytes(info.weightsBytes)],
  ]);
}

function hear(side) {
  sides[side].checked = true;
  player.setGains(GAINS[side]);
  for (const [name, figure] of Object.entries(figures)) figure.classList.toggle("heard", name === side);
}

const length = () => player.frames / player.rate;
const showOutputError = (error) => ($("output-error").textContent = sentence(error));

function showPosition() {
  const { position, playing } = player, duration = length();
  Object.assign($("seek"), { max: duration, value: position, ariaValueText: clock(position) });
  $("clock").textContent = `${clock(position)} / ${clock(duration)}`;
  $("play").ariaLabel = playing ? "Pause" : "Play";
  $("views").style.setProperty("--position", position / duration || 0);
  cancelAnimationFrame(frame);
  if (playing) frame = requestAnimationFrame(showPosition);
}

// The player follows the output rate downwards. A higher one adds nothing to hear.
async function changeRate() {
  const { decoded: { read, rate }, views } = shown;
  views.band = playableRate($("rate").valueAsNumber);
  views.draw();
  player.tracks.decoded = resampled(read, rate, rate, views.band);
  player.seek(player.position);
}

const whenValid = (action) => async (event) => {
  event.preventDefault();
  $("output-error").textContent = "";
  if (!$("output").reportValidity()) return;
  await action().catch(showOutputError);
};

$("play").onclick = () => {
  if (player.playing) player.pause();
  else player.play();
  showPosition();
};
$("seek").oninput = () => player.seek($("seek").valueAsNumber);
$("seek").onkeydown = (event) => {
  if (!SEEK_KEYS[event.key]) return;
  event.preventDefault();
  player.seek(player.position + SEEK_KEYS[event.key] * Math.min(length() / 10, 5));
  showPosition();
};
for (const side of Object.values(sides)) side.onchange = () => hear(side.value);
for (const figure of Object.values(figures)) {
  figure.onclick = ({ clientX }) => {
    const { left, width } = figure.getBoundingClientRect();
    player.seek(((clientX - left) / width) * length());
  };
}
$("rate").onchange = whenValid(changeRate);
$("output").onsubmit = (event) => event.preventDefault();
$("save-audio").onclick = whenValid(() => saveAudio(shown, Object.fromEntries(new FormData($("output")))));
$("save-bitstream").onclick = () => saveBitstream(shown);
drawScale($("scale").querySelector("canvas"));
