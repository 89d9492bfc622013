// A fire spread scenario: burn probability over shaded relief, with a time slider.
const area = (box) => L.latLngBounds(toLatLng(box[0], box[1]), toLatLng(box[2], box[3]));
map.fitBounds(area(data.view), { paddingBottomRight: [innerWidth > 640 ? 280 : 0, 0] });
map.setMaxZoom(data.zoom + 2);
const relief = L.imageOverlay(data.relief, area(data.overlay), { pane: "tilePane", zIndex: 1 });
const burn = L.imageOverlay(data.frames[0], area(data.overlay), { pane: "tilePane", zIndex: 2, opacity: 0.75, className: "burn" }).addTo(map);
for (const place of data.ignition) L.circleMarker(toLatLng(...place), { radius: 6, color: "#000", fillColor: "#fff", fillOpacity: 1 }).bindTooltip("Ignition").addTo(map);

const buildings = buildingLayer(() => true), clock = el("b"), counters = data.classes.map(() => el("span", { className: "count" }));
const slider = el("input", { type: "range", min: 0, max: data.hours.length - 1, step: 1, value: data.hours.length - 1, ariaLabel: "Time", oninput: show });
const chanceOf = (i) => (valueOf("p_reached", i) === null ? null : data.reached[i] ? data.reached[i][slider.value] : 0);

function show() {
  clock.textContent = `After ${data.hours[slider.value]} h`;
  burn.setUrl(data.frames[slider.value]);
  data.labels = rings.map((_, i) => { const p = chanceOf(i); return p === null ? 4 : p >= 0.5 ? 3 : p >= 0.1 ? 2 : p > 0 ? 1 : 0; });
  counters.forEach((node, k) => (node.textContent = data.labels.filter((label) => label === k).length.toLocaleString("en")));
  buildings.redraw();
}

const ramp = data.ramp.map((colour, k) => el("div", { className: "row" }, swatch(colour), `burnt in ${k * 20} to ${k * 20 + 20}% of runs`));
const legend = data.classes.map(({ label, colour, real }, k) => el("div", { className: "row" }, swatch(colour, !real), label, counters[k]));
show();
addPanel("Fire spread scenario", clock, slider, ...ramp, ...(rings.length ? [el("hr"), layerToggle(buildings, true, "Buildings"), ...legend] : []),
  el("hr"), layerToggle(relief, true, "Relief and fuel"), baseMapToggle(), ...data.notes.map((note) => el("p", { className: "note" }, note)));
map.on("click", (event) => {
  const index = map.hasLayer(buildings) ? buildingAt(event.latlng, () => true) : -1;
  if (index < 0) return;
  const rows = Object.keys(data.columns).map((name) => [name, String(valueOf(name, index) ?? "")]);
  L.popup({ maxHeight: 300 }).setLatLng(middleOf(index)).setContent(el("div", { className: "popup" }, tableOf(rows))).openOn(map);
});
