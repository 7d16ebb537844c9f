// For player.py: the processor time and memory of decoding a file in Node, as JSON.

import { openAsBlob } from "node:fs";

import { open } from "../player/neaf.js";

const [path, seconds] = process.argv.slice(2);
const began = process.cpuUsage();
const bitstream = await open(await openAsBlob(path));
const { rate } = bitstream.info;
let peak = 0; // sampled, because a process inherits its parent's maxRSS
for (let second = 0; second < Number(seconds); second++) {
  await bitstream.read(second * rate, rate);
  peak = Math.max(peak, process.memoryUsage.rss());
}
const { user, system } = process.cpuUsage(began);
console.log(JSON.stringify({ cpu_s: (user + system) / 1e6, peak_mb: peak / 1e6 }));
