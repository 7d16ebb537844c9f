// Like in_node.js, in the Firefox at this path and on the page at this URL. It also plays a file.

import { json } from "node:stream/consumers";

import puppeteer from "puppeteer-core";

const [executablePath, url, src] = process.argv.slice(2);
const requests = await json(process.stdin);
const extraPrefsFirefox = { "media.autoplay.default": 0, "media.cubeb.force_mock_context": true };
const browser = await puppeteer.launch({ browser: "firefox", executablePath, extraPrefsFirefox });
try {
  const page = await browser.newPage();
  await page.goto(url);
  const inPage = async (requests, src) => {
    const load = (name) => import(new URL(name, location.href).href);
    const [{ decode }, { listen }] = await Promise.all([load("decode.js"), load("listen.js")]);
    return JSON.stringify([await Promise.all(requests.map(decode)), await listen({ src })]);
  };
  console.log(await page.evaluate(inPage, requests, src));
} finally {
  await browser.close();
}
