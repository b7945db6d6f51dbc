"use strict";
// Tables, and the values of charts, come from JSON. Text enters the page only as text nodes.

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

// A number in a search is whole, so that "layer.1" does not find layer 10.
function pattern(term) {
  const literal = term.replace(/[^\w]/g, "\\$&");
  return new RegExp(`${/^\d/.test(term) ? "(?<!\\d)" : ""}${literal}${/\d$/.test(term) ? "(?!\\d)" : ""}`, "i");
}

function buildTable(place, [columns, rows]) {
  const controls = add(place, "div", { className: "controls" });
  const search = add(controls, "input", { type: "search", placeholder: "Search", ariaLabel: "Search" });
  const tally = add(controls, "span");
  const more = add(controls, "button", { textContent: "Show more" });
  const table = add(add(place, "div", { className: "scroller" }), "table");
  const head = table.createTHead().insertRow();
  const body = table.createTBody();
  let limit = FIRST_ROWS;

  function show() {
    const terms = search.value.split(/\s+/).filter(Boolean).map(pattern);
    const found = rows.filter((row) => terms.every((term) => row.some((cell) => term.test(words(cell)))));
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
  if (column.isList) box.title = words(cell);
  box.classList.toggle("long", !column.isList && words(cell).length > 56);
  box.classList.toggle("number", column.isNumeric);
  box.classList.toggle("list", column.isList);
  if (column.bar && cell) {
    box.classList.add("bar");
    box.style.setProperty("--share", `${(100 * Math.abs(cell[1])) / column.bar}%`);
  }
}

const data = (place) => JSON.parse(place.firstElementChild.textContent);
for (const place of document.querySelectorAll(".table")) buildTable(place, data(place));

// The nearest point is selected however far it is, as a finger is no precise pointer.
function wireChart(chart, points) {
  const [frame, cursor, output] = [".frame", ".cursor", "output"].map((part) => chart.querySelector(part));
  let selected = -1;

  function select(index) {
    selected = Math.max(0, Math.min(points.length - 1, index));
    const [x, y, label] = points[selected];
    Object.assign(cursor.style, { left: `${100 * x}%`, bottom: `${100 * y}%` });
    cursor.hidden = false;
    output.textContent = label;
    output.className = "chosen";
  }

  chart.onpointerdown = chart.onpointermove = ({ clientX, clientY }) => {
    const box = frame.getBoundingClientRect();
    const distances = points.map(([x, y]) =>
      Math.hypot(box.left + x * box.width - clientX, box.bottom - y * box.height - clientY),
    );
    select(distances.reduce((best, distance, index) => (distance <= distances[best] ? index : best), 0));
  };
  chart.onkeydown = (event) => {
    const steps = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };
    if (!(event.key in steps)) return;
    event.preventDefault();
    select(selected + steps[event.key] * (event.shiftKey ? Math.ceil(points.length / 20) : 1));
  };
}

for (const chart of document.querySelectorAll(".chart")) {
  const points = data(chart);
  if (points.length) wireChart(chart, points);
}

// A drawing keeps a legible size, so on a narrow screen it is scrolled to its marked node.
for (const figure of document.querySelectorAll("figure")) {
  const drawing = figure.querySelector("svg");
  if (drawing) Object.assign(drawing.style, { minWidth: `${0.8 * drawing.width.baseVal.value}px`, maxWidth: "100%" });
  const mark = figure.querySelector(".node.offender, .node.warning, .node.fallback")?.getBoundingClientRect();
  const frame = figure.getBoundingClientRect();
  if (mark) figure.scrollLeft += mark.left + mark.width / 2 - frame.left - frame.width / 2;
}
