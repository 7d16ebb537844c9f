// Files and the microphone, as the browser's own audio.

const MAX_LAG = 4096; // frames; above any encoder's delay
const PROBE = 4096;

export async function isBitstream(file) {
  const head = new Uint8Array(await file.slice(0, 9).arrayBuffer());
  // safetensors: a modest 64-bit length, then JSON.
  return head.length === 9 && head.subarray(4, 8).every((byte) => !byte) && head[8] === 0x7b;
}

export async function readAudio(blob, rate) {
  return new OfflineAudioContext(1, 1, rate).decodeAudioData(await blob.arrayBuffer());
}

// The original, cut and shifted to lie on the decoded audio. Browser and server may disagree on
// how much of an MP3's or an M4A's start is the encoder's delay.
export function alignTo(original, decoded) {
  const lag = findLag(original.getChannelData(0), decoded.getChannelData(0));
  const { length, sampleRate, numberOfChannels } = decoded;
  if (original.numberOfChannels !== numberOfChannels) return null;
  const aligned = new AudioBuffer({ length, sampleRate, numberOfChannels });
  for (let channel = 0; channel < numberOfChannels; channel++) {
    const samples = original.getChannelData(channel).subarray(Math.max(lag, 0));
    aligned.copyToChannel(samples, channel, Math.max(-lag, 0));
  }
  return aligned;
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

// Starts recording. Resolves to a function that stops, and resolves to the file.
export async function record() {
  if (!navigator.mediaDevices) throw new Error("a browser records only on localhost or over HTTPS");
  const stream = await navigator.mediaDevices.getUserMedia({
    audio: { echoCancellation: false, noiseSuppression: false, autoGainControl: false },
  });
  const recorder = new MediaRecorder(stream, { audioBitsPerSecond: 256_000 });
  const file = new Promise((resolve) => {
    recorder.ondataavailable = ({ data }) => resolve(new File([data], "recording"));
  });
  recorder.start();
  return () => {
    recorder.stop();
    for (const track of stream.getTracks()) track.stop();
    return file;
  };
}
