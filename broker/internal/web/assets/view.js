// What the reader has chosen to see. It is kept in the address, so that it outlasts a reload,
// can be sent to somebody, and follows the browser's Back.

import { $ } from "./dom.js";

const defaults = { search: "", sort: "worst", only: "", page: 1, queue: "" };

export function currentView() {
  const given = new URLSearchParams(location.hash.slice(1));
  const view = Object.fromEntries(Object.entries(defaults).map(([name, value]) => [name, given.get(name) ?? value]));
  view.page = /^[1-9]\d{0,8}$/.test(view.page) ? Number(view.page) : 1;
  if (![...$("#sort").options].some((option) => option.value === view.sort)) view.sort = defaults.sort;
  return view;
}

// linkTo gives the address of the current view with some changes.
export function linkTo(changes) {
  const chosen = Object.entries({ ...currentView(), ...changes }).filter(([name, value]) => value !== defaults[name]);
  return `#${new URLSearchParams(chosen)}`;
}

// changeView leaves no step for Back, which would otherwise undo a search letter by letter.
export function changeView(changes) {
  history.replaceState(null, "", location.href.split("#")[0] + linkTo(changes));
  dispatchEvent(new Event("hashchange"));
}
