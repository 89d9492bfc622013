// Shared by every map. Text only ever enters the page as text nodes.
function el(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function swatch(colour, hatched) {
  const node = el("span", { className: hatched ? "swatch hatched" : "swatch" });
  node.style.backgroundColor = colour;
  return node;
}

function tableOf(rows) {
  return el("table", {}, ...rows.map(([name, ...cell]) => el("tr", {}, el("th", {}, name), el("td", {}, ...cell))));
}

function addPanel(heading, ...children) {
  const node = el("details", { className: "panel", open: innerWidth > 640 }, el("summary", {}, heading), ...children);
  L.DomEvent.disableClickPropagation(node).disableScrollPropagation(node);
  Object.assign(L.control({ position: "topright" }), { onAdd: () => node }).addTo(map);
}

function toggle(checked, changed, ...children) {
  const box = el("input", { type: "checkbox", checked, onchange: () => changed(box.checked) });
  return el("label", {}, box, ...children);
}

function layerToggle(layer, shown, label) {
  if (shown) layer.addTo(map);
  return toggle(shown, (on) => (on ? layer.addTo(map) : layer.remove()), label);
}

function baseMapToggle() {
  const attribution = '&copy; <a href="https://www.openstreetmap.org/copyright">OpenStreetMap</a> contributors';
  return layerToggle(L.tileLayer(data.baseMap, { maxNativeZoom: 19, maxZoom: 26, zIndex: 0, attribution }), false, "Base map (online)");
}

// Positions in the data are pixels of the finest zoom level, counted from data.origin.
const toLatLng = (x, y) => map.unproject([data.origin[0] + x, data.origin[1] + y], data.zoom);

function tileAddress(layer, zoom, x, y) {
  const name = `${zoom}_${x}_${y}`, entry = layer.tiles[name];
  return entry && (layer.folder ? `${layer.folder}/${name}.${entry}` : entry);
}

function pictureLayer(layer, options) {
  let lowest = layer.zoom;
  for (const name in layer.tiles) lowest = Math.min(lowest, parseInt(name));
  const Tiles = L.TileLayer.extend({
    getTileUrl: (at) => tileAddress(layer, at.z, at.x, at.y) || L.Util.emptyImageUrl,
  });
  const bounds = L.latLngBounds(toLatLng(0, 0), toLatLng(...data.size));
  return new Tiles("", { tileSize: 512, minNativeZoom: lowest, maxNativeZoom: layer.zoom, maxZoom: 26, noWrap: true, bounds, ...options });
}
