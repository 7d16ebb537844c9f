// The public HTTP API, with the key and the retries that every call needs.

const KEY = "neaf-api-key";
const RETRIES = 30;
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

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// XMLHttpRequest, because fetch reports no progress of an upload.
function send(method, path, { body, headers, signal, onUpload }) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open(method, path);
    request.responseType = "blob";
    for (const [name, text] of Object.entries(headers)) request.setRequestHeader(name, text);
    if (onUpload) request.upload.onprogress = (event) => onUpload(event.loaded / event.total);
    request.onloadend = () => resolve(request);
    signal?.addEventListener("abort", () => request.abort());
    request.send(body);
  });
}

async function call(method, path, options = {}) {
  for (let failures = 0; ; ) {
    options.signal?.throwIfAborted();
    const key = sessionStorage.getItem(KEY);
    const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
    const { status, response } = await send(method, path, { ...options, headers });
    if (status >= 200 && status < 300) return response;
    if (status === 401) await askForKey(Boolean(key));
    else if ([0, 429, 502, 503].includes(status) && failures++ < RETRIES) await pause(1000);
    else throw new Error(await explain(status, response));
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
export const decode = (body, options, signal) =>
  call("POST", `v1/decode?${query(options)}`, { body, signal });

// Resolves to the finished job and its bitstream. Aborting the signal cancels the job.
export async function encode(body, options, { signal, onUpload, onJob }) {
  const headers = {
    Prefer: "respond-async",
    "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-"),
  };
  // Once the last byte has gone there will be a job, and its id is needed to cancel it.
  const upload = new AbortController();
  let sent = 0;
  signal.addEventListener("abort", () => sent < 1 && upload.abort());
  let job = await json("POST", `v1/encode?${query(options)}`, {
    body,
    headers,
    signal: upload.signal,
    onUpload: (share) => onUpload((sent = share)),
  });
  const path = `v1/jobs/${job.id}`;
  try {
    while (job.state === "queued" || job.state === "running") {
      onJob(job);
      await pause(POLL_MS);
      job = await json("GET", path, { signal });
    }
  } finally {
    if (signal.aborted) await call("POST", `${path}/cancel`);
  }
  if (!job.result) throw new Error(job.error?.detail ?? "the job was cancelled");
  return { job, bitstream: await call("GET", `${path}/bitstream`, { signal }) };
}
