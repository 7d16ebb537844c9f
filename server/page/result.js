// The result: its figures, the comparison by ear and by eye, and the downloads.

import * as api from "./api.js";
import { alignTo, readAudio } from "./audio.js";
import { Player } from "./player.js";
import { draw, drawScale } from "./spectrogram.js";
import { $, bytes, clock, element, fillList, sentence, span } from "./text.js";

// The browser holds what it plays as floats, so these bound its memory.
const PREVIEW_SAMPLES = 30e6;
const ORIGINAL_SAMPLES = 150e6;
const BROWSER_RATES_HZ = [8000, 96_000];
const SEEK_KEYS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 };

const player = new Player(showPosition);
const figures = { original: $("original"), decoded: $("decoded"), difference: $("difference") };
const sides = Object.fromEntries([...document.getElementsByName("side")].map((s) => [s.value, s]));
let shown = null;
let frame = 0;

// `job` is null for a bitstream that was dropped; then there is no original, and it just plays.
export async function showResult(file, bitstream, job, signal) {
  const info = await api.inspect(bitstream, signal);
  const rate = Math.min(Math.max(info.rate, BROWSER_RATES_HZ[0]), BROWSER_RATES_HZ[1]);
  const end = Math.min(info.duration, Math.floor(PREVIEW_SAMPLES / rate / info.channels));
  const next = { file, bitstream, info, rate, end };
  const decoded = await preview(next, rate, signal);
  const fits = info.duration * rate * info.channels <= ORIGINAL_SAMPLES;
  const read = job && fits && (await readAudio(file, rate).catch(() => null));
  signal.throwIfAborted();
  shown = { ...next, original: read ? alignTo(read, decoded) : null };

  describe(job);
  $("rate").value = info.rate;
  $("output-error").textContent = "";
  sides.original.disabled = sides.difference.disabled = !shown.original;
  player.pause(0);
  hear("decoded");
  present(decoded);
  $("welcome").hidden = true;
  $("result").hidden = false;
  $("play").focus();
  $("result").scrollIntoView({ block: "nearest" });
  if (!job) player.play();
}

export const pause = () => player.pause();

async function preview({ bitstream, info, rate, end }, outputRate, signal) {
  const options = { rate: outputRate, sample_format: "f32", end: end < info.duration ? end : "" };
  return readAudio(await api.decode(bitstream, options, signal), rate);
}

function present(decoded) {
  draw(figures, shown.original, decoded);
  player.load({ original: shown.original, decoded });
}

function describe(job) {
  const { file, info, end, original } = shown;
  $("title").textContent = file.name;
  $("source").textContent = [info.layout, `${info.rate} Hz`, span(info.duration), info.model].join(" · ");
  const pcmBytes = 2 * info.frames * info.channels;
  const rows = [
    ["Size", bytes(info.size), job ? `from ${bytes(file.size)}` : `${bytes(pcmBytes)} as PCM`],
    ["Bitrate", `${info.bitrate.toFixed(1)} kbit/s`, `${(pcmBytes / info.size).toFixed(1)}× below PCM`],
  ];
  if (job) {
    const { snr } = job.result;
    const took = (new Date(job.finished_at) - new Date(job.created_at)) / 1000;
    rows.push(
      ["SNR", snr === null ? "none" : `${snr.toFixed(1)} dB`, snr === null ? "it is silence" : "of a real decode"],
      ["Encoded in", span(took), `on ${job.device}`],
    );
  }
  fillList($("figures"), rows);

  const notes = (job?.warnings ?? []).map((message) => sentence({ message }));
  if (job && !original) notes.push("This browser cannot open the original, so it is not compared.");
  if (end < info.duration) notes.push(`The player holds the first ${span(end)}; downloads are whole.`);
  $("notes").replaceChildren(...notes.map((note) => element("li", note)));
  fillList($("details"), [
    ...Object.entries(info.tags),
    ...info.layers.map(({ kind, shape }, i) => [`Layer ${i + 1}`, `${kind}, ${shape.join(" × ")}`]),
    ["Weights", bytes(info.weights_size)],
  ]);
}

function hear(side) {
  sides[side].checked = true;
  player.hear(side);
  for (const [name, figure] of Object.entries(figures)) figure.classList.toggle("heard", name === side);
}

function showPosition() {
  const { position, duration, playing } = player;
  Object.assign($("seek"), { max: duration, value: position, ariaValueText: clock(position) });
  $("clock").textContent = `${clock(position)} / ${clock(duration)}`;
  $("play").ariaLabel = playing ? "Pause" : "Play";
  $("views").style.setProperty("--position", position / duration || 0);
  cancelAnimationFrame(frame);
  if (playing) frame = requestAnimationFrame(showPosition);
}

// The player follows the output rate downwards. A higher one adds nothing to hear.
async function changeRate() {
  const [asked, result] = [$("rate").valueAsNumber, shown];
  const decoded = await preview(result, Math.min(Math.max(asked, BROWSER_RATES_HZ[0]), result.rate));
  if (result !== shown || asked !== $("rate").valueAsNumber) return;
  present(decoded);
}

function save(blob, name, suffix) {
  const link = Object.assign(element("a"), { href: URL.createObjectURL(blob) });
  link.download = `${name.replace(/\.[^.]*$/, "")}${suffix}`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

async function saveAudio() {
  const { bitstream, file } = shown;
  const options = Object.fromEntries(new FormData($("output")));
  save(await api.decode(bitstream, options), file.name, `-decoded.${options.format}`);
}

const whenValid = (action) => async (event) => {
  event.preventDefault();
  $("output-error").textContent = "";
  if (!$("output").reportValidity()) return;
  await action().catch((error) => ($("output-error").textContent = sentence(error)));
};

$("play").onclick = () => (player.playing ? player.pause() : player.play());
$("seek").oninput = () => player.seek($("seek").valueAsNumber);
$("seek").onkeydown = (event) => {
  if (!SEEK_KEYS[event.key]) return;
  event.preventDefault();
  player.seek(player.position + SEEK_KEYS[event.key] * Math.min(player.duration / 10, 5));
};
for (const side of Object.values(sides)) side.onchange = () => hear(side.value);
for (const figure of Object.values(figures)) {
  figure.onclick = ({ clientX }) => {
    const { left, width } = figure.getBoundingClientRect();
    player.seek(((clientX - left) / width) * player.duration);
  };
}
$("rate").onchange = whenValid(changeRate);
$("output").onsubmit = (event) => event.preventDefault();
$("save-audio").onclick = whenValid(saveAudio);
$("save-bitstream").onclick = () => save(shown.bitstream, shown.file.name, ".safetensors");
drawScale($("scale").querySelector("canvas"));
