// Search: every building that holds the typed text in any of its values, with the best matches first.
const RESULTS_AT_ONCE = 50;
const fold = (value) => String(value ?? "").normalize("NFD").replace(/\p{M}/gu, "").toLowerCase().replace(/\s+/g, " ").trim();
let searched = null, found = new Set();

// The folded text of each column. The model's own measurements would only match by chance.
function searchedColumns() {
  const foldedOf = (name) => {
    const column = data.columns[name];
    if (!column.codes) return column.map(fold);
    const texts = column.texts.map(fold);
    return column.codes.map((code) => texts[code] ?? "");
  };
  const columns = Object.keys(data.columns).filter((name) => !data.measurements.includes(name)).map((name) => ({
    name, isUsers: data.userColumns.includes(name), texts: foldedOf(name), value: (index) => valueOf(name, index),
  }));
  if (data.addressColumns.length > 1) {
    columns.push({ name: "address", isUsers: true, texts: data.labels.map((_, index) => fold(addressOf(index))), value: addressOf });
  }
  return columns;
}

// The user's own values come before ours, so that their id 138 is never taken for our building 138.
function rankOf(column, isExact) {
  if (!column.isUsers) return isExact ? 3 : 4;
  if (!isExact) return 2;
  return column.name === data.idColumn ? 0 : 1;
}

function matchesOf(wanted) {
  const best = new Map();
  for (const column of (searched ??= searchedColumns())) {
    column.texts.forEach((text, index) => {
      if (!text.includes(wanted)) return;
      const rank = rankOf(column, text === wanted);
      if (rank < (best.get(index)?.rank ?? Infinity)) best.set(index, { index, rank, column });
    });
  }
  return [...best.values()].sort((a, b) => a.rank - b.rank || a.index - b.index);
}

function goTo(index) {
  map.setView(middleOf(index), Math.max(map.getZoom(), data.zoom + 1), { animate: false });
  openBuilding(index);
}

function resultOf({ index, column }) {
  const kind = data.classes[data.labels[index]], placed = rings[index].length > 0;
  const name = namesOf(index)[0] ?? `Building ${valueOf("building_id", index)}`;
  const reason = `${kind.label} · ${column.name}: ${String(column.value(index)).slice(0, 80)}${placed ? "" : " · it has no position"}`;
  return el("li", {}, el("button", { disabled: !placed, onclick: () => goTo(index) },
    swatch(kind.colour, !kind.real), el("span", {}, name, el("small", {}, reason))));
}

// Returns the search box and its list of results. `changed` is called when `found` changes.
function searchControls(changed) {
  const answer = el("p", { className: "note", role: "status" }), list = el("ol", { className: "results" });
  let matches = [], timer = 0;

  function listMore() {
    list.append(...matches.slice(list.children.length, list.children.length + RESULTS_AT_ONCE).map(resultOf));
  }

  function search() {
    clearTimeout(timer);
    const wanted = fold(box.value);
    matches = wanted ? matchesOf(wanted) : [];
    found = new Set(matches.map(({ index }) => index));
    const counted = matches.length === 1 ? "1 building matches." : `${formatCount(matches.length)} buildings match.`;
    answer.textContent = wanted ? counted : "";
    list.replaceChildren();
    listMore();
    changed();
  }

  const box = el("input", {
    type: "search", placeholder: "Address, id or any value", ariaLabel: "Find a building",
    oninput() {
      clearTimeout(timer);
      timer = setTimeout(search, 200);
    },
    onkeydown(event) {
      if (event.key !== "Enter") return;
      search();
      const [first, second] = matches;
      if (first && first.rank !== second?.rank && rings[first.index].length) goTo(first.index);
    },
  });
  list.onscroll = () => {
    if (list.scrollTop + 2 * list.clientHeight >= list.scrollHeight) listMore();
  };
  return [box, answer, list];
}
