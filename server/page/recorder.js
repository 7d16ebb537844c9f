// The microphone.

const TICK_MS = 100;
const CAUSES = {
  NotAllowedError: "the browser was not allowed to use the microphone",
  NotFoundError: "there is no microphone",
  NotReadableError: "the microphone is in use, or failed",
};

// Starts recording. Resolves to a function that stops, and resolves to the file.
export async function record(onTick) {
  if (!navigator.mediaDevices) throw new Error("a browser records only on localhost or over HTTPS");
  const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
  const stream = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Error(CAUSES[error.name] ?? error.message);
  });
  const began = new Date();
  const name = `recording ${began.toLocaleString("sv").replaceAll(":", "-")}`; // as in ISO 8601
  const recorder = new MediaRecorder(stream, { audioBitsPerSecond: 256_000 });
  const file = new Promise((resolve) => {
    recorder.ondataavailable = ({ data }) => resolve(new File([data], name));
  });
  const context = new AudioContext();
  const analyser = new AnalyserNode(context, { fftSize: 8192 });
  const samples = new Float32Array(analyser.fftSize);
  context.createMediaStreamSource(stream).connect(analyser);
  const ticker = setInterval(() => {
    analyser.getFloatTimeDomainData(samples);
    onTick((Date.now() - began) / 1000, Math.max(...samples.map(Math.abs)));
  }, TICK_MS);
  onTick(0, 0); // or the last take's time would show until the first tick
  recorder.start();
  return () => {
    clearInterval(ticker);
    context.close();
    recorder.stop();
    for (const track of stream.getTracks()) track.stop();
    return file;
  };
}
