// A fire spread scenario: burn probability over shaded relief, with a time slider.
const BAR_HEIGHT = 110;
const COMPASS = ["north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west", "north"];
const NO_PROBABILITY = {
  urban: "It stands in a built-up area that the fire touches. Spread from house to house is not modelled.",
  outside: "It lies outside the rasters.",
};
const UNKNOWN = data.classes.length - 1;

document.head.append(el("style", {}, `
  .burn { image-rendering: pixelated; }
  .homes { filter: drop-shadow(0 0 1px #fff) drop-shadow(0 0 1px #fff); }
  .timebar { position: absolute; z-index: 900; left: 10px; right: 10px; bottom: 24px; max-width: 440px; margin: auto; box-sizing: border-box;
    padding: 8px 14px; background: #fff; color: #1c1f23; border-radius: 6px; box-shadow: 0 1px 6px #0006;
    display: grid; grid-template-columns: auto 1fr auto; align-items: center; gap: 0 8px; }
  .timebar input { grid-column: 1 / -1; width: 100%; height: 32px; margin: 0; }
  .timebar .wind { text-align: right; }
  .timebar .arrow { width: 10px; height: 24px; margin: 0 7px; background: #1c1f23;
    clip-path: polygon(50% 0, 100% 40%, 65% 40%, 65% 100%, 35% 100%, 35% 40%, 0 40%); }
  .panel { max-height: calc(100dvh - ${BAR_HEIGHT + 30}px); }
  .panel .ending { color: #8a1c00; margin-bottom: 6px; }
  .popup h3 .swatch { margin-right: 7px; }
  @media (max-width: 800px) { .leaflet-bottom.leaflet-left { bottom: ${BAR_HEIGHT - 10}px; } }`));

const area = (box) => L.latLngBounds(toLatLng(box[0], box[1]), toLatLng(box[2], box[3]));
map.setMaxZoom(data.zoom + 2);
map.fitBounds(area(data.view), { animate: false, paddingTopLeft: [10, 50], paddingBottomRight: [isSmallScreen() ? 10 : PANEL_WIDTH, BAR_HEIGHT] });
const relief = L.imageOverlay(data.relief.picture, area(data.relief.bounds), { pane: "tilePane", zIndex: 1 });
const burn = L.imageOverlay("", area(data.burnBounds), { pane: "tilePane", zIndex: 2, opacity: 0.75, className: "burn" });
for (const place of data.ignition) {
  L.circleMarker(toLatLng(...place), { radius: 6, color: "#000", fillColor: "#fff", fillOpacity: 1 }).bindTooltip("Ignition").addTo(map);
}
const buildings = buildingLayer(() => true);
buildings.options.className = "homes";

const lastTime = data.times.length - 1;
const slider = el("input", { type: "range", min: 0, max: lastTime, step: 1, value: lastTime, ariaLabel: "Time", oninput: show });
const clock = el("b"), wind = el("span", { className: "wind" }), arrow = el("span", { className: "arrow" });
const counters = data.classes.map(() => el("span", { className: "count" }));
const popup = L.popup(popupOptions());
popup.options.maxHeight -= BAR_HEIGHT / 2;
popup.options.autoPanPaddingBottomRight[1] = BAR_HEIGHT;
let selected = -1;

// The share of runs that had reached a building by the slider's time, or null if that is not known.
function chanceOf(index) {
  if (valueOf("p_reached", index) === null) return null;
  return data.reached[index]?.[slider.value] ?? 0;
}

function classOf(index) {
  const chance = chanceOf(index);
  return chance === null ? UNKNOWN : data.classes.findLastIndex((kind) => kind.real && chance >= kind.least);
}

const percent = (chance) => `${Number((100 * chance).toPrecision(3))}%`;

function describe(index) {
  const chance = chanceOf(index), kind = data.classes[classOf(index)];
  const heading = chance === null ? "Not known to be safe" : `Reached in ${percent(chance)} of runs by ${data.times[slider.value].hours} h`;
  const meaning = chance === null ? NO_PROBABILITY[valueOf("status", index)] : `Reached means that fire came within ${data.reachMetres} m.`;
  // These three describe the end of the scenario, and would contradict the slider.
  const names = Object.keys(data.columns).filter((name) => !["status", "p_reached", "reached_by_hour"].includes(name));
  const rows = names.map((name) => [name, String(valueOf(name, index) ?? "")]).filter(([, text]) => text);
  return el("div", { className: "popup" }, el("h3", {}, swatch(kind.colour, !kind.real), heading), noteOf(meaning), tableOf(rows));
}

function show() {
  const time = data.times[slider.value];
  clock.textContent = `After ${time.hours} h`;
  slider.ariaValueText = clock.textContent;
  wind.textContent = time.windSpeed ? `Wind ${Number(time.windSpeed.toFixed(1))} m/s from the ${COMPASS[Math.round(time.windFrom / 45)]}` : "No wind";
  arrow.hidden = !time.windSpeed;
  arrow.style.rotate = `${time.windFrom + 180}deg`;
  burn.setUrl(time.picture);
  data.labels = rings.map((_, index) => classOf(index));
  counters.forEach((node, kind) => (node.textContent = formatCount(data.labels.filter((label) => label === kind).length)));
  buildings.redraw();
  if (popup.isOpen()) popup.setContent(describe(selected));
}

show();
burn.addTo(map);
const timebar = el("div", { className: "timebar" }, clock, wind, arrow, slider);
L.DomEvent.disableClickPropagation(timebar).disableScrollPropagation(timebar);
L.DomEvent.on(timebar, "keydown", L.DomEvent.stopPropagation);
map.getContainer().append(timebar);

const ramp = data.ramp.map((colour, step) => el("div", { className: "row" }, swatch(colour), `burnt in ${step * 20} to ${step * 20 + 20}% of runs`));
const legend = [
  el("hr"),
  layerToggle(buildings, true, "Buildings"),
  ...data.classes.map(({ label, colour, real }, kind) => el("div", { className: "row" }, swatch(colour, !real), label, counters[kind])),
  noteOf(`Reached means that fire came within ${data.reachMetres} m of the building. It does not mean that the building burns.`),
];
const endings = data.endings.map((text) => el("p", { className: "note ending" }, text));
const notes = data.notes.filter((text) => !data.endings.includes(text)).map(noteOf);
addPanel("Fire spread scenario", ...endings, ...ramp, ...(rings.length ? legend : []),
  el("hr"), layerToggle(relief, true, "Relief and fuel"), baseMapToggle(), el("h4", {}, "The whole scenario"), ...notes);

map.on("click", (event) => {
  selected = map.hasLayer(buildings) ? buildingAt(event.latlng, () => true) : -1;
  if (selected >= 0) popup.setLatLng(middleOf(selected)).setContent(describe(selected)).openOn(map);
});
