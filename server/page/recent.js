// The jobs that this browser has started. The server keeps their results, but knows no file names.

const [LIST, OPEN] = ["neaf-recent", "neaf-open-job"];
const KEPT = 8;

export const list = () => JSON.parse(localStorage.getItem(LIST) ?? "[]");
const others = (id) => list().filter((entry) => entry.id !== id);

export const add = (entry) => localStorage.setItem(LIST, JSON.stringify([entry, ...others(entry.id)].slice(0, KEPT)));
export const forget = (id) => localStorage.setItem(LIST, JSON.stringify(others(id)));

// The one that this tab goes back to after a reload.
export const opened = () => list().find(({ id }) => id === sessionStorage.getItem(OPEN));
export const markOpened = (id) => sessionStorage.setItem(OPEN, id);
