// Numbers as people read them, and elements made from text. Nothing on this page is made from
// markup, so a file name or a tag can never be anything but text.

export const $ = (id) => document.getElementById(id);

export function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

// Each row is a term and its descriptions.
export function fillList(list, rows) {
  const group = ([term, ...texts]) =>
    element("div", element("dt", term), ...texts.map((text) => element("dd", text)));
  list.replaceChildren(...rows.map(group));
}

export function bytes(count) {
  if (count < 1e3) return `${count} B`;
  return count < 1e6 ? `${(count / 1e3).toFixed(1)} kB` : `${(count / 1e6).toFixed(1)} MB`;
}

export function clock(seconds) {
  const tenths = Math.floor(10 * seconds);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

export function span(seconds) {
  if (seconds < 90) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export const sentence = ({ message }) => `${message[0].toUpperCase()}${message.slice(1)}.`;
