"use strict";
// The page is whole without this script, which folds, sorts and searches its tables, and reads its charts.
// Text enters the page only as text nodes.

const FIRST_ROWS = 12;
const MORE_ROWS = 500;

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

const collator = new Intl.Collator("en", { numeric: true });
const byName = (one, other) => collator.compare(one.textContent, other.textContent);

// NaN is worse than any number, so it sorts above them all.
function byNumber(one, other) {
  const [a, b] = [Number(one.dataset.value), Number(other.dataset.value)];
  return isNaN(a) - isNaN(b) || (a > b) - (a < b);
}

// A number in a search is whole, so that "layer.1" does not find layer 10.
function pattern(term) {
  const literal = term.replace(/[^\w]/g, "\\$&");
  return new RegExp(`${/^\d/.test(term) ? "(?<!\\d)" : ""}${literal}${/\d$/.test(term) ? "(?!\\d)" : ""}`, "i");
}

function wireTable(place) {
  const { tHead, tBodies: [body] } = place.querySelector("table");
  const rows = [...body.rows];
  const controls = add(document.createDocumentFragment(), "div", { className: "controls" });
  const search = add(controls, "input", { type: "search", placeholder: "Search", ariaLabel: "Search" });
  const tally = add(controls, "span");
  const more = add(controls, "button", { textContent: "Show more" });
  let limit = FIRST_ROWS;

  function show() {
    const terms = search.value.split(/\s+/).filter(Boolean).map(pattern);
    let found = 0;
    for (const row of rows) {
      const matches = terms.every((term) => [...row.cells].some((cell) => term.test(cell.textContent)));
      row.hidden = !matches || ++found > limit;
    }
    tally.textContent = `${Math.min(found, limit).toLocaleString("en")} of ${found.toLocaleString("en")}`;
    more.hidden = found <= limit;
  }

  function sort(heading) {
    const isNumeric = heading.classList.contains("number");
    const descends = heading.ariaSort ? heading.ariaSort === "ascending" : isNumeric;
    const compare = isNumeric ? byNumber : byName;
    const order = (a, b) => !a.textContent - !b.textContent || (descends ? compare(b, a) : compare(a, b));
    rows.sort((one, other) => order(one.cells[heading.cellIndex], other.cells[heading.cellIndex]));
    body.replaceChildren(...rows);
    for (const other of tHead.rows[0].cells) other.ariaSort = null;
    heading.ariaSort = descends ? "descending" : "ascending";
    show();
  }

  for (const heading of tHead.rows[0].cells) {
    heading.replaceChildren(add(heading, "button", { textContent: heading.textContent }));
    heading.onclick = () => sort(heading);
  }
  search.oninput = show;
  more.onclick = () => {
    limit += MORE_ROWS;
    show();
  };
  if (rows.length > FIRST_ROWS) place.prepend(controls);
  show();
  body.className = "ready";
}

document.querySelectorAll(".table").forEach(wireTable);
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((folded) => (folded.open = true)));

// The nearest point is selected however far it is, as a finger is no precise pointer.
// Among bars, that is the one under the pointer, at any height.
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
    const weight = chart.classList.contains("of-bars") ? 1e-6 : 1;
    const distances = points.map(([x, y]) =>
      Math.hypot(box.left + x * box.width - clientX, weight * (box.bottom - y * box.height - clientY)),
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
  const points = JSON.parse(chart.firstElementChild.textContent);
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
