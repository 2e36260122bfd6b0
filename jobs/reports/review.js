"use strict";

const PAGE_SIZE = 24;
const MARK_KEYS = { r: "real", g: "fake", u: "unsure" };

const one = (selector) => document.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const press = (button, pressed) => button.setAttribute("aria-pressed", pressed);
const data = JSON.parse(one("#data").textContent);
const main = one("main");
const [markFilter, segmentFilter, columnFilter, valueFilter] = all("select");

// `listed` changes only with the tab or a filter, so that a file stays in place when marked.
const state = { tab: null, view: "grid", listed: [], position: 0 };
const undoable = [];

// Marks

const storageKey = (card) => `nullsift ${card.sha256} ${card.path}`;

function readMarks() {
  for (const card of data.cards) {
    withStorage(() => (card.mark = localStorage.getItem(storageKey(card)) ?? card.earlier));
    card.mark ??= card.earlier;
  }
}

function withStorage(use) {
  try {
    use();
  } catch {
    one("#unsaved").hidden = false;
  }
}

function setMark(card, mark) {
  card.mark = mark;
  withStorage(() => localStorage.setItem(storageKey(card), mark));
}

function judge(mark) {
  const card = state.listed[state.position];
  if (!card?.element) return;
  undoable.push({ card, mark: card.mark, tab: state.tab });
  setMark(card, mark);
}

function undo() {
  if (!undoable.length) return;
  const { card, mark, tab } = undoable.pop();
  setMark(card, mark);
  if (!state.listed.includes(card)) openTab(tab);
  moveTo(state.listed.indexOf(card));
}

function download() {
  const quoted = (text) => `"${text.replaceAll('"', '""')}"`;
  const rows = data.cards.filter((card) => card.mark).map((card) => `${quoted(card.path)},${card.mark}\r\n`);
  const file = new Blob(["\ufeffpath,label\r\n", ...rows], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: data.download }).click();
}

// Lists and filters

const cardsOn = (tab) => (data.lists[tab] ?? []).map((number) => data.cards[number]);
const has = (card, column, value) => !value || card.values[column].includes(value);

function offerValues(select, column, everything) {
  const counts = new Map();
  for (const value of cardsOn(state.tab).flatMap((card) => card.values[column] ?? [])) {
    counts.set(value, (counts.get(value) ?? 0) + 1);
  }
  const options = [...counts].sort((a, b) => b[1] - a[1]).map(([value, n]) => new Option(`${value} (${n})`, value));
  select.replaceChildren(new Option(everything, ""), ...options);
}

function offerColumnValues() {
  offerValues(valueFilter, columnFilter.value, "Any value");
  valueFilter.hidden = !columnFilter.value;
}

function openTab(tab) {
  state.tab = tab;
  markFilter.value = "any";
  columnFilter.value = "";
  offerValues(segmentFilter, 0, "All segments");
  offerColumnValues();
  applyFilters();
}

function applyFilters() {
  state.listed = cardsOn(state.tab).filter(
    (card) =>
      ["any", card.mark].includes(markFilter.value) &&
      has(card, 0, segmentFilter.value) &&
      has(card, columnFilter.value, valueFilter.value),
  );
  moveTo(0);
}

const tabWith = (account) =>
  ["queue", "ranking", "declared"].find((tab) => cardsOn(tab).some((card) => has(card, data.accountColumn, account)));

function showAccount(account) {
  openTab(tabWith(account));
  columnFilter.value = data.accountColumn;
  offerColumnValues();
  valueFilter.value = account;
  applyFilters();
}

// Drawing

const pageSize = () => (state.view === "grid" ? PAGE_SIZE : 1);
const pageStart = () => state.position - (state.position % pageSize());

function moveTo(position) {
  state.position = Math.max(0, Math.min(position, state.listed.length - 1));
  draw();
}

function draw() {
  const [start, total] = [pageStart(), state.listed.length];
  const wanted = state.listed.slice(start, start + pageSize());
  const page = wanted.filter((card) => card.element);
  main.dataset.empty = total ? "Loading…" : "No file matches these filters.";
  for (const part of all("[data-on]")) part.hidden = !part.dataset.on.split(" ").includes(state.tab);
  for (const button of all("[data-tab]")) press(button, button.dataset.tab === state.tab);
  for (const button of all("[data-view]")) {
    press(button, button.dataset.view === state.view);
    main.classList.toggle(button.dataset.view, button.dataset.view === state.view);
  }
  for (const card of page) {
    card.element.setAttribute("aria-current", card === state.listed[state.position]);
    for (const button of all("[data-mark]", card.element)) press(button, button.dataset.mark === card.mark);
  }
  if (page.length !== main.children.length || page.some((card, n) => card.element !== main.children[n])) {
    main.replaceChildren(...page.map((card) => card.element));
    scrollTo(0, 0);
  }
  const range = wanted.length > 1 ? `${start + 1}–${start + wanted.length}` : start + 1;
  for (const label of all(".position")) label.textContent = total ? `${range} of ${total}` : "";
  for (const button of all("[data-do=previous]")) button.disabled = start === 0;
  for (const button of all("[data-do=next]")) button.disabled = start + wanted.length >= total;
  const own = cardsOn(state.tab);
  one("#progress").textContent = `${own.filter((card) => card.mark).length} of ${own.length} marked`;
  one("[data-do=undo]").disabled = !undoable.length;
  one("[data-do=download]").disabled = !data.cards.some((card) => card.mark);
}

// After a reload: the same list and view, at the first file without a mark.
function resume() {
  openTab(one("[data-tab]").dataset.tab);
  withStorage(() => {
    const { tab, view } = JSON.parse(sessionStorage.getItem(`nullsift ${location.pathname}`)) ?? state;
    state.view = view;
    if (all("[data-tab]").some((button) => button.dataset.tab === tab)) openTab(tab);
  });
  moveTo(state.listed.findIndex((card) => !card.mark));
}

// Input

function setView(view) {
  state.view = view;
  draw();
  if (view === "single") scrollTo(0, 0);
}

const actions = {
  undo,
  download,
  open: () => setView("single"),
  previous: () => moveTo(pageStart() - pageSize()),
  next: () => moveTo(pageStart() + pageSize()),
  heat: () => press(one("[data-do=heat]"), main.classList.toggle("heated")),
};
const across = () => getComputedStyle(main).gridTemplateColumns.split(" ").length;
const keys = {
  z: undo,
  h: actions.heat,
  enter: actions.open,
  escape: () => setView("grid"),
  arrowleft: () => moveTo(state.position - 1),
  arrowright: () => moveTo(state.position + 1),
  arrowup: () => moveTo(state.position - across()),
  arrowdown: () => moveTo(state.position + across()),
};

addEventListener("click", (event) => {
  const card = state.listed.find((each) => each.element?.contains(event.target));
  const asked = event.target.closest("button, .stage")?.dataset ?? {};
  if (card) state.position = state.listed.indexOf(card);
  if (asked.mark) {
    if (event.detail > 1 && state.view === "single") return; // A double click would mark the next file too.
    const withdrawn = card.mark === asked.mark && event.detail < 2;
    judge(withdrawn ? "" : asked.mark);
    moveTo(state.position + (state.view === "single" && !withdrawn));
  } else if (asked.tab) openTab(asked.tab);
  else if (asked.view) setView(asked.view);
  else if (asked.account) showAccount(asked.account);
  else if (asked.do) actions[asked.do]();
  else if (card) draw();
  if (event.detail) event.target.closest("button")?.blur(); // Or Enter would press it again.
});

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const isControls = event.target.matches("select") || (key === "enter" && event.target.matches("button, a, summary"));
  const isBrowsers = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z");
  if (isControls || isBrowsers || !(state.tab in data.lists) || !(MARK_KEYS[key] || keys[key])) return;
  event.preventDefault();
  if (event.repeat && !key.startsWith("arrow")) return; // A held key must not mark unseen files.
  if (MARK_KEYS[key]) {
    judge(MARK_KEYS[key]);
    moveTo(state.position + 1);
  } else keys[key]();
  if (state.view === "grid") state.listed[state.position]?.element?.scrollIntoView({ block: "nearest" });
});

addEventListener("change", (event) => {
  if (event.target === columnFilter) offerColumnValues();
  applyFilters();
  event.target.blur(); // Gives the keys back to marking.
});

addEventListener("storage", () => {
  readMarks();
  draw();
});

addEventListener("pagehide", () => {
  const { tab, view } = state;
  withStorage(() => sessionStorage.setItem(`nullsift ${location.pathname}`, JSON.stringify({ tab, view })));
});

// The cards follow this script, so work can start while they load. Each is whole once the next has
// begun, and its pictures are not decoded until it is shown.
new MutationObserver(() => {
  const whole = all("template").slice(0, -1);
  whole.forEach((template, number) => (data.cards[number].element ??= template.content.firstElementChild));
  draw();
}).observe(document.body, { childList: true });
columnFilter.append(...data.columns.map((name, n) => (n ? new Option(name, n) : new Option("Filter by column", ""))));
columnFilter.hidden = data.columns.length < 2;
for (const button of all("[data-account]")) button.hidden = !tabWith(button.dataset.account);
readMarks();
resume();
