// Filters. Each gives the rows that the same condition would give in the GeoPackage, where an
// empty value meets no comparison.
const MOST_CHOICES = 40;
const visible = data.classes.map(({ name }) => name !== "not-a-building");
const tests = new Map();

function shown(index) {
  if (!visible[data.labels[index]]) return false;
  for (const test of tests.values()) if (!test(index)) return false;
  return true;
}

function setFilter(name, test) {
  if (test) tests.set(name, test);
  else tests.delete(name);
  refresh();
}

const between = (column, low, high) => (index) => {
  const value = valueOf(column, index);
  return value !== null && value >= low && value <= high;
};

const countOf = (test) => data.labels.filter((_, index) => test(index)).length;

// One choice of: all buildings, those that need review, and those that the last update touched.
function groupFilter() {
  const groups = [];
  if ("needs_review" in data.columns) groups.push(["Needs review", needsReview]);
  if (data.changes) {
    groups.push(["New in the last update", (index) => data.changes[index]?.isNew === true]);
    groups.push(["Changed in the last update", (index) => data.changes[index]?.isNew === false]);
  }
  if (reviewed.size) groups.push(["Graded by a person", (index) => reviewed.has(index)]);
  if (!groups.length) return [];
  const choice = (label, test) => el("label", {},
    el("input", { type: "radio", name: "group", checked: !test, onchange: () => setFilter("group", test) }),
    label, el("span", { className: "count" }, test ? formatCount(countOf(test)) : ""));
  return [choice("All buildings", null), ...groups.map(([label, test]) => choice(label, test))];
}

function confidenceFilter() {
  if (!(data.confidence in data.columns)) return [];
  const caption = el("div", { className: "caption" }, "The model's confidence: any");
  const sliders = ["Lowest", "Highest"].map((end, value) => el("input", {
    type: "range", min: 0, max: 1, step: 0.01, value, ariaLabel: `${end} confidence`,
    oninput() {
      const [low, high] = sliders.map((slider) => Number(slider.value)), isAny = low === 0 && high === 1;
      caption.textContent = `The model's confidence: ${isAny ? "any" : `${Math.round(low * 100)}% to ${Math.round(high * 100)}%`}`;
      setFilter("confidence", isAny ? null : between(data.confidence, low, high));
    },
  }));
  return [caption, el("div", { className: "pair" }, ...sliders)];
}

// The inputs that fit a column: a list of its values, a range of numbers, or a part of its text.
function inputsFor(column) {
  const counts = new Map(), apply = (test) => setFilter("column", test);
  data.labels.forEach((_, index) => {
    const value = valueOf(column, index);
    counts.set(value, (counts.get(value) ?? 0) + 1);
  });
  const values = [...counts.keys()].sort((a, b) => String(a).localeCompare(String(b), "en", { numeric: true }));
  const isNumber = values.some((value) => typeof value === "number");
  if (isNumber && values.length > 8) {
    const ends = ["From", "To"].map((end) => el("input", {
      type: "number", step: "any", placeholder: end, ariaLabel: end,
      oninput() {
        const [low, high] = ends.map((input) => input.value);
        apply(low || high ? between(column, low ? Number(low) : -Infinity, high ? Number(high) : Infinity) : null);
      },
    }));
    return ends;
  }
  if (values.length <= MOST_CHOICES) {
    const options = values.map((value) => el("option", {}, `${value ?? "(empty)"} (${formatCount(counts.get(value))})`));
    return [el("select", {
      ariaLabel: "Value",
      onchange({ target: { selectedIndex } }) {
        apply(selectedIndex ? (index) => valueOf(column, index) === values[selectedIndex - 1] : null);
      },
    }, el("option", {}, "Any value"), ...options)];
  }
  return [el("input", {
    type: "text", placeholder: "Contains", ariaLabel: "Contains",
    oninput({ target }) {
      const part = target.value.toLowerCase();
      apply(part ? (index) => String(valueOf(column, index) ?? "").toLowerCase().includes(part) : null);
    },
  })];
}

function columnFilter() {
  const names = [...new Set([...data.userColumns, ...Object.keys(data.columns)])], inputs = el("div", { className: "pair" });
  const chooser = el("select", {
    ariaLabel: "Filter by a column",
    onchange() {
      inputs.replaceChildren(...(chooser.selectedIndex ? inputsFor(names[chooser.selectedIndex - 1]) : []));
      setFilter("column", null);
    },
  }, ...["Filter by a column…", ...names].map((name) => el("option", {}, name)));
  return [chooser, inputs];
}
