// Answers a JSON list of requests for `decode`, from standard input to standard output.

import { json } from "node:stream/consumers";

import { decode } from "./decode.js";

const answers = [];
for (const request of await json(process.stdin)) answers.push(await decode(request));
console.log(JSON.stringify(answers));
