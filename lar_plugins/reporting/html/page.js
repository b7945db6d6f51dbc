"use strict";
// Tables and charts are built from JSON. Text enters the page only as text nodes.

const FIRST_ROWS = 12;
const MORE_ROWS = 500;

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

const words = (cell) => (Array.isArray(cell) ? cell[0] : cell);
const byName = new Intl.Collator("en", { numeric: true }).compare;

// NaN is worse than any number, so it sorts above them all.
function byNumber(one, other) {
  const [a, b] = [Number(one[1]), Number(other[1])];
  return isNaN(a) - isNaN(b) || (a > b) - (a < b);
}

function buildTable(place, [columns, rows]) {
  const controls = add(place, "div", { className: "controls" });
  const search = add(controls, "input", { type: "search", placeholder: "Search", ariaLabel: "Search" });
  const tally = add(controls, "span");
  const more = add(controls, "button", { textContent: "Show more" });
  const table = add(place, "table");
  const head = table.createTHead().insertRow();
  const body = table.createTBody();
  let limit = FIRST_ROWS;

  function show() {
    const terms = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = rows.filter((row) =>
      terms.every((term) => row.some((cell) => words(cell).toLowerCase().includes(term))),
    );
    body.replaceChildren();
    for (const row of found.slice(0, limit)) {
      const line = body.insertRow();
      row.forEach((cell, index) => addCell(line, cell, columns[index]));
    }
    tally.textContent = `${body.rows.length.toLocaleString("en")} of ${found.length.toLocaleString("en")}`;
    more.hidden = found.length <= limit;
  }

  function sort(index, heading) {
    const { isNumeric } = columns[index];
    const descends = heading.ariaSort ? heading.ariaSort === "ascending" : isNumeric;
    const compare = isNumeric ? byNumber : byName;
    const order = (a, b) => (a === "") - (b === "") || (descends ? compare(b, a) : compare(a, b));
    rows.sort((one, other) => order(one[index], other[index]));
    for (const other of head.cells) other.ariaSort = null;
    heading.ariaSort = descends ? "descending" : "ascending";
    show();
  }

  columns.forEach((column, index) => {
    const heading = add(head, "th", { className: column.isNumeric ? "number" : "" });
    add(heading, "button", { textContent: column.title });
    heading.onclick = () => sort(index, heading);
  });
  search.oninput = show;
  more.onclick = () => {
    limit += MORE_ROWS;
    show();
  };
  if (rows.length <= FIRST_ROWS) controls.remove();
  show();
}

function addCell(line, cell, column) {
  const box = add(line, "td", { textContent: words(cell) });
  if (words(cell).length > 24) box.title = words(cell);
  box.classList.toggle("number", column.isNumeric);
  box.classList.toggle("list", column.isList);
  if (column.bar && cell) {
    box.classList.add("bar");
    box.style.setProperty("--share", `${(100 * Math.abs(cell[1])) / column.bar}%`);
  }
}

const data = (place) => JSON.parse(place.firstElementChild.textContent);
for (const place of document.querySelectorAll(".table")) buildTable(place, data(place));

// Each chart is drawn when it comes near, so that the verdict shows at once.
const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) drawChart(target);
  },
  { rootMargin: "1000px" },
);
const undrawn = new Set(document.querySelectorAll(".chart"));

function drawChart(place) {
  if (undrawn.delete(place)) Bokeh.embed.embed_item(data(place), place);
}

undrawn.forEach((place) => watcher.observe(place));
addEventListener("load", () => setTimeout(() => undrawn.forEach(drawChart), 500));
