"use strict";

const getElement = (id) => document.getElementById(id);
const tableBody = document.querySelector("tbody");
const headings = [...document.querySelectorAll("th")];
const viewer = getElement("viewer");
const collator = new Intl.Collator(undefined, { numeric: true });
let currentRow = null; // the row in the enlarged view

function listVisibleRows() {
  return [...tableBody.rows].filter((row) => !row.hidden);
}

// Sorts in ascending order, or in descending order if the column is already ascending. Empty cells are always last.
function sortRows(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const compareValues = heading.classList.contains("numeric") ? (a, b) => a - b : collator.compare;
  const entries = [...tableBody.rows].map((row) => ({ row, value: row.cells[heading.cellIndex].dataset.value }));
  entries.sort((a, b) => (a.value && b.value ? sign * compareValues(a.value, b.value) : !a.value - !b.value));
  tableBody.replaceChildren(...entries.map((entry) => entry.row));
  headings.forEach((other) => other.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
}

function filterRows() {
  const query = getElement("search").value.trim().toLowerCase();
  const requiresWarning = getElement("warnings-switch").checked;
  for (const row of tableBody.rows) {
    const textCells = [...row.querySelectorAll("[data-value]:not(.numeric)")];
    const isMatch = textCells.some((cell) => cell.dataset.value.toLowerCase().includes(query));
    row.hidden = !isMatch || (requiresWarning && !row.querySelector(".warning"));
  }
  getElement("visible-count").value = `${listVisibleRows().length} of ${tableBody.rows.length} shown`;
}

function applySwitches() {
  const showsOverlay = getElement("overlay-switch").checked;
  document.body.classList.toggle("without-overlay", !showsOverlay);
  document.body.classList.toggle("gallery", !getElement("table-switch").checked);
  getElement("viewer-overlay").setAttribute("aria-pressed", showsOverlay);
}

function toggleSwitch(id) {
  const checkbox = getElement(id);
  checkbox.checked = !checkbox.checked;
  checkbox.dispatchEvent(new Event("change"));
}

function cloneChildren(element) {
  return [...element.childNodes].map((node) => node.cloneNode(true));
}

function copyCell(cell) {
  const copy = document.createElement("div");
  copy.className = cell.className;
  Object.assign(copy.dataset, cell.dataset);
  copy.append(...cloneChildren(cell));
  return copy;
}

function showInViewer(row) {
  const rows = listVisibleRows();
  currentRow = row;
  getElement("viewer-preview").replaceChildren(...cloneChildren(row.querySelector(".preview")));
  getElement("viewer-details").replaceChildren(...[...row.cells].slice(1).map(copyCell));
  getElement("viewer-position").value = `${rows.indexOf(row) + 1} / ${rows.length}`;
  if (!viewer.open) viewer.showModal();
}

// Moves the enlarged view, or else the focus, by `offset` visible rows.
function moveSelection(offset) {
  const rows = listVisibleRows();
  const index = rows.indexOf(viewer.open ? currentRow : document.activeElement.closest("tr"));
  const row = rows[index < 0 ? 0 : index + offset];
  if (!row) return;
  if (viewer.open) showInViewer(row);
  else row.querySelector(".preview").focus();
}

const viewerShortcuts = {
  arrowleft: () => moveSelection(-1),
  arrowright: () => moveSelection(1),
  o: () => toggleSwitch("overlay-switch"),
};
const pageShortcuts = {
  ...viewerShortcuts,
  t: () => toggleSwitch("table-switch"),
  w: () => toggleSwitch("warnings-switch"),
  "/": () => getElement("search").focus(),
};

function handleShortcut(event) {
  const action = (viewer.open ? viewerShortcuts : pageShortcuts)[event.key.toLowerCase()];
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (!action || hasModifier || event.target === getElement("search")) return;
  event.preventDefault();
  action();
}

document.addEventListener("keydown", handleShortcut);
for (const heading of headings) {
  heading.querySelector("button")?.addEventListener("click", () => sortRows(heading));
}
for (const row of tableBody.rows) {
  row.querySelector(".preview").addEventListener("click", () => showInViewer(row));
}
getElement("overlay-switch").addEventListener("change", applySwitches);
getElement("table-switch").addEventListener("change", applySwitches);
getElement("warnings-switch").addEventListener("change", filterRows);
getElement("search").addEventListener("input", filterRows);
getElement("previous").addEventListener("click", viewerShortcuts.arrowleft);
getElement("next").addEventListener("click", viewerShortcuts.arrowright);
getElement("viewer-overlay").addEventListener("click", viewerShortcuts.o);
getElement("viewer-preview").addEventListener("click", viewerShortcuts.o);
getElement("close").addEventListener("click", () => viewer.close());
viewer.addEventListener("close", () => currentRow.querySelector(".preview").focus());
applySwitches();
filterRows();
