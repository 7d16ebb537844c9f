// Plays a file through <neaf-audio> to its end, and gives what reached the speakers.

import "../../player/neaf-audio.js";

export async function listen({ src, from = 0 }) {
  // The sources as they were scheduled, rendered again without a clock that load could upset.
  const { start } = AudioBufferSourceNode.prototype, scheduled = [];
  AudioBufferSourceNode.prototype.start = function (when) {
    scheduled.push({ buffer: this.buffer, when });
    start.call(this, when);
  };
  const audio = Object.assign(document.createElement("neaf-audio"), { src, currentTime: from });
  const events = [];
  for (const name of ["play", "loadedmetadata", "canplay", "playing", "waiting", "pause", "ended"]) {
    audio.addEventListener(name, () => events.push(name));
  }
  await new Promise((resolve, reject) => {
    audio.onended = resolve;
    audio.onerror = () => reject(audio.error);
    audio.play().catch(reject);
  });
  AudioBufferSourceNode.prototype.start = start;

  const [{ buffer: { sampleRate: rate, numberOfChannels }, when: began }] = scheduled;
  const end = scheduled.at(-1).when + scheduled.at(-1).buffer.duration;
  const context = new OfflineAudioContext(numberOfChannels, Math.round(end * rate), rate);
  for (const { buffer, when } of scheduled) {
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(context.destination);
    source.start(when);
  }
  const left = (await context.startRendering()).getChannelData(0).subarray(Math.round(began * rate));
  return { events, rate, left: [...left], currentTime: audio.currentTime, duration: audio.duration };
}
