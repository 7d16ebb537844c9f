// The public HTTP API, with the key and the retries that every call needs.

const KEY = "neaf-api-key";
const RETRIES = 2; // of a call that is not patient
const RETRY_MS = 1000;
const PASSING = [0, 429, 502, 503, 504];
const POLL_MS = 250;

let asking = null;

function askForKey(rejected) {
  const dialog = document.getElementById("key-dialog");
  const input = document.getElementById("key");
  asking ??= new Promise((resolve, reject) => {
    document.getElementById("key-hint").textContent = rejected
      ? "The server does not know that key. Try another."
      : "Ask whoever runs it. The key stays in this tab until you close it.";
    input.value = dialog.returnValue = "";
    dialog.onclose = () => {
      asking = null;
      if (!dialog.returnValue) return reject(new Error("this server needs an API key"));
      sessionStorage.setItem(KEY, input.value.trim());
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// XMLHttpRequest, because fetch reports no progress of an upload.
function send(method, path, { body, headers, signal, onUpload, onDownload }) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open(method, path);
    request.responseType = "blob";
    for (const [name, text] of Object.entries(headers)) request.setRequestHeader(name, text);
    if (onUpload) request.upload.onprogress = (event) => onUpload(event.loaded / event.total);
    if (onDownload) request.onprogress = (event) => onDownload(event.loaded);
    const abort = () => request.abort();
    signal?.addEventListener("abort", abort);
    request.onloadend = () => {
      signal?.removeEventListener("abort", abort);
      resolve(request);
    };
    request.send(body);
  });
}

// With `onTrouble` it is patient: it reports a passing fault, and tries until that is over.
async function call(method, path, options = {}) {
  const { signal, onTrouble, retries = RETRIES } = options;
  for (let failures = 0; ; ) {
    signal?.throwIfAborted();
    const key = sessionStorage.getItem(KEY);
    const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
    const { status, response } = await send(method, path, { ...options, headers });
    signal?.throwIfAborted();
    if (status >= 200 && status < 300) return response;
    if (status === 401) {
      await askForKey(Boolean(key));
      continue;
    }
    const error = Object.assign(new Error(await explain(status, response)), { status });
    if (!PASSING.includes(status) || (!onTrouble && failures++ >= retries)) throw error;
    onTrouble?.(error);
    await pause(RETRY_MS);
  }
}

async function explain(status, response) {
  try {
    return JSON.parse(await response.text()).detail;
  } catch {
    return status ? `the server answered ${status}` : "the server is out of reach";
  }
}

const json = async (...request) => JSON.parse(await (await call(...request)).text());
const query = (options) => new URLSearchParams(Object.entries(options).filter(([, v]) => v !== ""));

export const info = () => json("GET", "v1/info");
export const inspect = (body, signal) => json("POST", "v1/inspect", { body, signal });
export const decode = (body, options, watch) => call("POST", `v1/decode?${query(options)}`, { body, ...watch });
export const bitstream = (id, watch) => call("GET", `v1/jobs/${id}/bitstream`, watch);
export const cancel = (id, watch) => json("POST", `v1/jobs/${id}/cancel`, watch);

// A browser hides why a download failed, so one frame is tried first.
export async function audioLink(id, options) {
  const path = `v1/jobs/${id}/audio`;
  await call("GET", `${path}?${query({ ...options, frames: 1 })}`);
  const { audio } = await json("POST", `v1/jobs/${id}/links`);
  return `${path}${new URL(audio).search}&${query(options)}`;
}

// Resolves to the job. The file is sent only once the server has said that it would take it.
export async function submit(body, options, { signal, onUpload, onTrouble }) {
  const path = `v1/encode?${query(options)}`;
  const key = { "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
  // Once the last byte has gone there will be a job, and its id is needed to cancel it.
  const upload = new AbortController();
  let sent = 0;
  signal.addEventListener("abort", () => sent < 1 && upload.abort());
  for (let failures = 0; ; failures++) {
    await call("POST", path, { headers: { ...key, "Neaf-Upload-Length": body.size }, signal, onTrouble });
    try {
      return await json("POST", path, {
        body,
        headers: { ...key, Prefer: "respond-async" },
        signal: upload.signal,
        onUpload: (share) => onUpload((sent = share)),
        retries: 0,
      });
    } catch (error) {
      if (!PASSING.includes(error.status) || failures >= RETRIES) throw error;
    }
  }
}

// Resolves to the job once it has ended.
export async function follow(id, { signal, onJob, onTrouble }) {
  for (;;) {
    const job = await json("GET", `v1/jobs/${id}`, { signal, onTrouble });
    if (job.state !== "queued" && job.state !== "running") return job;
    onJob(job);
    await pause(POLL_MS);
  }
}
