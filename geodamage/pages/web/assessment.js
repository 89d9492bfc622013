// The assessment page: layers, the before/after swipe, the legend with its filters, and search.
const visible = data.classes.map(({ name }) => name !== "not-a-building");
let confidence = [0, 1];
const confidences = data.labels.map((_, i) => valueOf(data.confidence, i));

function shown(i) {
  const sure = reviewed.has(i) ? 1 : confidences[i];
  return visible[data.labels[i]] && (sure === null || (sure >= confidence[0] && sure <= confidence[1]));
}

map.fitBounds(L.latLngBounds(toLatLng(data.view[0], data.view[1]), toLatLng(data.view[2], data.view[3])),
  { paddingBottomRight: [innerWidth > 640 ? 280 : 0, 0] });
map.setMaxZoom(data.zoom + 4);
const buildings = buildingLayer(shown), toggles = [layerToggle(buildings, true, "Buildings")];
if (data.imagery.post) pictureLayer(data.imagery.post, { zIndex: 1 }).addTo(map);

if (data.imagery.pre) {
  const before = pictureLayer(data.imagery.pre, { zIndex: 2 });
  const handle = el("button", { title: "Drag, or use the arrow keys" }, "Before \u2194 After"), line = el("div", { className: "swipe" }, handle);
  let share = 0.3;
  const clip = () => {
    const size = map.getSize(), corner = map.containerPointToLayerPoint([0, 0]);
    share = Math.max(0, Math.min(1, share));
    line.style.left = `${share * 100}%`;
    if (map.hasLayer(before)) before.getContainer().style.clip = `rect(${corner.y}px,${corner.x + size.x * share}px,${corner.y + size.y}px,${corner.x}px)`;
  };
  handle.onpointerdown = (event) => handle.setPointerCapture(event.pointerId);
  handle.onpointermove = (event) => {
    if (!handle.hasPointerCapture(event.pointerId)) return;
    share = map.mouseEventToContainerPoint(event).x / map.getSize().x;
    clip();
  };
  handle.onkeydown = (event) => {
    share += { ArrowLeft: -0.05, ArrowRight: 0.05 }[event.key] || 0;
    clip();
  };
  L.DomEvent.disableClickPropagation(handle);
  before.on("add", () => { map.getContainer().append(line); clip(); }).on("remove", () => line.remove());
  map.on("move resize zoomend", clip);
  toggles.push(layerToggle(before, true, "Before/after swipe"));
}

for (const mask of data.masks) {
  toggles.push(layerToggle(pictureLayer(mask, { zIndex: 5, opacity: 0.5 }), mask.shown, mask.label));
  toggles.push(...mask.legend.map(([name, colour]) => el("div", { className: "row" }, swatch(colour), name)));
}
if (data.placed) toggles.push(baseMapToggle());

const counters = data.classes.map(() => el("span", { className: "count" })), totals = data.classes.map(() => 0);
data.labels.forEach((label) => totals[label]++);

function refresh() {
  const counts = data.classes.map(() => 0);
  data.labels.forEach((label, i) => (counts[label] += shown(i)));
  counters.forEach((node, k) => {
    const total = totals[k].toLocaleString("en"), floor = data.atLeast && data.classes[k].real ? "\u2265 " : "";
    node.textContent = counts[k] === totals[k] || !visible[k] ? floor + total : `${counts[k].toLocaleString("en")} of ${total}`;
  });
  range.textContent = `Confidence ${Math.round(confidence[0] * 100)}% to ${Math.round(confidence[1] * 100)}%`;
  buildings.redraw();
}

const legend = data.classes.flatMap(({ name, label, colour, real }, k) => name === "not-a-building" && !totals[k] ? [] :
  toggle(visible[k], (on) => { visible[k] = on; refresh(); }, swatch(colour, !real), label, counters[k]));
const range = el("div"), sliders = ["Lowest", "Highest"].map((end, k) => el("input", {
  type: "range", min: 0, max: 1, step: 0.01, value: k, ariaLabel: `${end} confidence`,
  oninput: (event) => { confidence[k] = Number(event.target.value); refresh(); },
}));

// Search tries our ids first, then the user's own columns.
const answer = el("p", { className: "note" });
const search = el("input", { type: "search", placeholder: "Find a building by id", ariaLabel: "Find a building by id" });
search.onkeydown = (event) => {
  if (event.key !== "Enter") return;
  const wanted = search.value.trim().toLowerCase();
  let index = -1;
  for (const name in data.columns) {
    if (index < 0) index = data.labels.findIndex((_, i) => String(valueOf(name, i)).toLowerCase() === wanted);
  }
  answer.textContent = index < 0 ? "No building has that id." : rings[index].length ? "" : "That building has no position.";
  if (answer.textContent) return;
  map.setView(middleOf(index), data.zoom + 1, { animate: false });
  openBuilding(index);
};

addPanel(data.title, ...legend, el("hr"), range, ...sliders, search, answer, el("hr"), ...toggles,
  ...data.notes.map((note) => el("p", { className: "note" }, note)));
refresh();
map.on("click", (event) => {
  const index = map.hasLayer(buildings) ? buildingAt(event.latlng, shown) : -1;
  if (index >= 0) openBuilding(index);
});
