"use strict";

const collator = new Intl.Collator(undefined, { numeric: true });

function sortByColumn(heading) {
  const table = heading.closest("table");
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const isNumeric = "number" in heading.dataset;
  const compare = isNumeric ? (a, b) => (a > b) - (a < b) : collator.compare;
  const rows = Array.from(table.tBodies[0].rows, (row) => {
    const cell = row.cells[heading.cellIndex];
    const text = cell.textContent.trim();
    return { row, isEmpty: text === "", key: isNumeric ? Number(cell.dataset.value) : text };
  });
  // Empty cells come last in both directions.
  rows.sort((a, b) => a.isEmpty - b.isEmpty || sign * compare(a.key, b.key));
  table.tBodies[0].replaceChildren(...rows.map((entry) => entry.row));
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
}

function saveFigure(button) {
  const svg = new XMLSerializer().serializeToString(button.closest("figure").querySelector("svg"));
  const link = document.createElement("a");
  link.href = `data:image/svg+xml;charset=utf-8,${encodeURIComponent(svg)}`;
  link.download = button.dataset.save;
  link.click();
}

for (const heading of document.querySelectorAll(".sortable th")) {
  heading.addEventListener("click", () => sortByColumn(heading));
}
for (const button of document.querySelectorAll("[data-save]")) {
  button.addEventListener("click", () => saveFigure(button));
}
