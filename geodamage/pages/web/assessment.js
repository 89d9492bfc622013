// The assessment page: its layers, the before and after swipe, and the panel.
map.fitBounds(L.latLngBounds(toLatLng(data.view[0], data.view[1]), toLatLng(data.view[2], data.view[3])),
  { paddingBottomRight: [isSmallScreen() ? 0 : PANEL_WIDTH, 0], animate: false });
map.setMaxZoom(data.zoom + 4);
for (const credit of data.credits) map.attributionControl.addAttribution(el("span", {}, credit).innerHTML);

// Each date has a pane, and the swipe clips both, so neither shows through a gap in the other.
const beforePane = map.createPane("before"), afterPane = map.createPane("after");
beforePane.style.zIndex = afterPane.style.zIndex = 150;

function swipeToggle() {
  const before = pictureLayer(data.imagery.pre, { pane: "before" });
  const handle = el("button", { title: "Drag, or use the arrow keys" }, "Before \u2194 After");
  const line = el("div", { className: "swipe" }, handle);
  let share = 0.3;

  function clip() {
    const size = map.getSize(), corner = map.containerPointToLayerPoint([0, 0]);
    const between = (from, to) => `rect(${corner.y}px,${corner.x + to}px,${corner.y + size.y}px,${corner.x + from}px)`;
    share = Math.max(0, Math.min(1, share));
    Object.assign(line.style, { left: `${corner.x + size.x * share}px`, top: `${corner.y}px`, height: `${size.y}px` });
    beforePane.style.clip = between(0, size.x * share);
    afterPane.style.clip = line.isConnected ? between(size.x * share, size.x) : "";
  }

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
  before.on("add", () => { map.getPane("markerPane").append(line); clip(); });
  before.on("remove", () => { line.remove(); clip(); });
  map.on("move resize zoomend viewreset", clip);
  return layerToggle(before, true, "Before/after swipe");
}

// A ring on what the search found, and a badge on what the last update added or changed.
let markChanges = true;
const marks = canvasLayer(10, (context, near, left, top, scale) => {
  const isFar = scale < 0.5 * data.metresPerPixel;
  const disc = (x, y, radius) => {
    context.beginPath();
    context.arc((x - left) * scale, (y - top) * scale, radius, 0, 2 * Math.PI);
  };
  const stroke = (colour, width) => {
    Object.assign(context, { strokeStyle: colour, lineWidth: width }).stroke();
  };
  Object.assign(context, { font: "bold 12px sans-serif", textAlign: "center", textBaseline: "middle" });
  for (const i of near) {
    const [west, north, east, south] = boxes[i], change = markChanges && data.changes?.[i];
    if (found.has(i)) {
      disc((west + east) / 2, (north + south) / 2, isFar ? 7 : 18);
      stroke("#1c1f23", 4.5);
      stroke("#fff", 2.5);
    }
    if (!change || !shown(i) || (isFar && change.isNew)) continue;
    disc(east, north, 7);
    context.fillStyle = change.isNew ? "#fff" : "#1c1f23";
    context.fill();
    stroke(change.isNew ? "#1c1f23" : "#fff", 1);
    context.fillStyle = context.strokeStyle;
    context.fillText(change.isNew ? "+" : "!", (east - left) * scale, (north - top) * scale + 1);
  }
}).addTo(map);

const buildings = buildingLayer(shown), toggles = [layerToggle(buildings, true, "Buildings")];
if (data.changes) toggles.push(toggle(true, (on) => { markChanges = on; marks.redraw(); }, "Mark new (+) and changed (!)"));
if (data.imagery.post) pictureLayer(data.imagery.post, { pane: "after", zIndex: 1 }).addTo(map);
if (data.imagery.pre) toggles.push(swipeToggle());
for (const mask of data.masks) {
  toggles.push(layerToggle(pictureLayer(mask, { pane: "after", zIndex: 5, opacity: 0.5 }), true, mask.label));
  toggles.push(...mask.legend.map(([name, colour]) => el("div", { className: "row key" }, swatch(colour), name)));
}
if (data.placed) toggles.push(baseMapToggle());

const counters = data.classes.map(() => el("span", { className: "count" })), totals = data.classes.map(() => 0);
for (const label of data.labels) totals[label]++;

function refresh() {
  const counts = data.classes.map(() => 0);
  data.labels.forEach((label, index) => {
    if (shown(index)) counts[label]++;
  });
  counters.forEach((node, k) => {
    const isWhole = counts[k] === totals[k] || !visible[k];
    node.textContent = isWhole ? formatCount(totals[k]) : `${formatCount(counts[k])} of ${formatCount(totals[k])}`;
  });
  buildings.redraw();
  marks.redraw();
}

const legend = data.classes.flatMap(({ name, label, colour, real }, k) => (name === "not-a-building" && !totals[k] ? [] :
  toggle(visible[k], (on) => { visible[k] = on; refresh(); }, swatch(colour, !real), label, counters[k])));

addPanel(data.title, ...searchControls(() => marks.redraw()), ...legend,
  el("h4", {}, "Show only"), ...groupFilter(), ...confidenceFilter(), ...columnFilter(),
  el("h4", {}, "Layers"), ...toggles,
  ...(data.notes.length ? [el("h4", {}, "Good to know"), ...data.notes.map(noteOf)] : []));
data.missing.forEach(showMessage);
refresh();
map.on("click", (event) => {
  const index = map.hasLayer(buildings) ? buildingAt(event.latlng, shown) : -1;
  if (index >= 0) openBuilding(index);
});
