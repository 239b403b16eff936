// Fills the page from its data.

const data = JSON.parse(byId("data").textContent);

function showOverview({ program, headline, parts, failures, notes }) {
  document.title = `${program} \u2013 Ferry profile`;
  byId("program").textContent = program;
  byId("headline").textContent = headline;
  byId("failures").append(...failures.map((text) => element("li", {}, text)));
  byId("notes").append(...notes.map((text) => element("li", {}, text)));
  for (const { name, ns, time, share, detail } of parts) {
    const bar = element("div", {});
    Object.assign(bar.style, { flex: `${ns} 0 0`, background: `var(--${name})` });
    byId("shares").append(bar);
    byId("parts").append(element("div", {},
      element("dt", {}, swatch(name), name),
      element("dd", {}, element("b", {}, time), ` ${share}`),
      element("dd", { className: "faint" }, detail)));
  }
}

function highlightOnClick(target, query) {
  target.classList.add("picks");
  target.onclick = () => {
    if (!getSelection().isCollapsed) return;
    byId("search").value = query;
    timeline.highlight(query);
    byId("timeline").scrollIntoView({ block: "nearest", behavior: "smooth" });
  };
  return target;
}

function showWaste(findings, otherwise) {
  if (!findings.length) byId("waste").replaceWith(element("p", { id: "waste" }, otherwise));
  for (const { saving, variable, place, problem, evidence, cure } of findings) {
    const cureParts = cure.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));
    const item = element("li", {},
      element("b", {}, saving),
      element("span", {}, element("code", {}, variable), ` at ${place}: `, element("b", {}, problem),
        element("span", { className: "faint" }, ` (${evidence})`)),
      element("span", {}, "Cure: ", ...cureParts));
    byId("waste").append(highlightOnClick(item, `${variable} ${place}`));
  }
}

function tableRow(cells, columns, longest) {
  const row = element("tr", {}, ...cells.map(({ text, value }, index) => {
    const cell = element("td", { className: value === null ? "" : "number" }, text);
    if (columns[index].heading === "Time") {
      cell.classList.add("bar");
      cell.style.setProperty("--share", `${(100 * value) / longest}%`);
    }
    return cell;
  }));
  const names = cells.filter((_, index) => ["Region", "Variable"].includes(columns[index].heading));
  return names.length ? highlightOnClick(row, names.map(({ text }) => text).join(" ")) : row;
}

function showTable({ title, columns, rows }) {
  const longest = rows[0][columns.findIndex(({ heading }) => heading === "Time")]?.value || 1;
  const entries = rows.map((cells) => ({ cells, row: tableRow(cells, columns, longest) }));
  const body = element("tbody", {});
  const fill = () => entries.forEach(({ row }) => body.append(row));
  const headings = columns.map(({ heading }, index) => {
    const isNumber = rows[0][index].value !== null;
    const made = element("th", { className: isNumber ? "number" : "", tabIndex: 0 }, heading);
    made.onclick = () => {
      const descending = made.ariaSort ? made.ariaSort === "ascending" : isNumber;
      headings.forEach((other) => (other.ariaSort = null));
      made.ariaSort = descending ? "descending" : "ascending";
      const order = (a, b) => (isNumber ? a.value - b.value : a.text.localeCompare(b.text, "en", { numeric: true }));
      entries.sort((a, b) => order(a.cells[index], b.cells[index]) * (descending ? -1 : 1));
      fill();
    };
    made.onkeydown = (event) => event.key === "Enter" && made.click();
    return made;
  });
  fill();
  const table = element("table", {}, element("thead", {}, element("tr", {}, ...headings)), body);
  byId("tables").append(element("section", {}, element("h2", {}, title), element("div", { className: "scroller" }, table)));
}

function showLegend(kinds) {
  const present = Object.entries(ACTIVITIES).filter(([activity]) => kinds.some((kind) => kind.activity === activity));
  byId("legend").append(...present.map(([activity, name]) => element("li", {}, swatch(activity), name)));
}

showOverview(data.overview);
showLegend(data.timeline.kinds);
showWaste(data.advice, data.overview.no_waste);
data.tables.filter(({ rows }) => rows.length).forEach(showTable);
const timeline = new Timeline(data.timeline);
byId("search").oninput = (event) => timeline.highlight(event.target.value);
