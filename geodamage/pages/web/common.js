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

const noteOf = (text) => el("p", { className: "note" }, text);
const formatCount = (count) => count.toLocaleString("en");

// On a small screen the panel starts closed, and map.css hides every control while a popup is open.
const PANEL_WIDTH = 300;
const isSmallScreen = () => matchMedia("(max-width: 700px), (max-height: 480px)").matches;

function addControl(position, node) {
  L.DomEvent.disableClickPropagation(node).disableScrollPropagation(node);
  return Object.assign(L.control({ position }), { onAdd: () => node }).addTo(map);
}

function addPanel(heading, ...children) {
  const node = el("details", { className: "panel", open: !isSmallScreen() }, el("summary", {}, heading), ...children);
  addControl("topright", node);
  return node;
}

map.attributionControl.setPrefix(false);
if (data.hasScale !== false) L.control.scale().addTo(map);
map.on("popupopen", () => map.getContainer().classList.add("has-popup"));
map.on("popupclose", () => map.getContainer().classList.remove("has-popup"));

// Popup options that keep it on the screen and clear of the panel.
function popupOptions() {
  const small = isSmallScreen(), width = Math.min(300, innerWidth - 52);
  return {
    minWidth: width, maxWidth: width, maxHeight: Math.min(520, innerHeight - 110),
    autoPanPaddingTopLeft: [small ? 8 : 56, 8], autoPanPaddingBottomRight: [small ? 8 : PANEL_WIDTH + 10, 24],
  };
}

// A message over the map, shown once, which a click takes away.
const messages = new Set();
function showMessage(text) {
  if (messages.has(text)) return;
  messages.add(text);
  const node = el("button", { className: "message", title: "Close", onclick: () => { control.remove(); } }, text);
  const control = addControl("bottomleft", node);
}

function toggle(checked, changed, ...children) {
  const box = el("input", { type: "checkbox", checked, onchange: () => changed(box.checked) });
  return el("label", {}, box, ...children);
}

function layerToggle(layer, shown, label) {
  if (shown) layer.addTo(map);
  return toggle(shown, (on) => (on ? layer.addTo(map) : layer.remove()), label);
}

// OpenFreeMap asks for no key and no Referer, which a page opened from disk cannot send. Its tiles
// are vectors, so the library that draws them is fetched with them, and checked against its hash.
const BASE_MAP = {
  style: "https://tiles.openfreemap.org/styles/positron",
  credit: '<a href="https://openfreemap.org">OpenFreeMap</a> <a href="https://www.openmaptiles.org/">&copy; OpenMapTiles</a> '
    + 'Data from <a href="https://www.openstreetmap.org/copyright">OpenStreetMap</a>',
  scripts: [
    ["https://unpkg.com/maplibre-gl@5.6.2/dist/maplibre-gl.js",
      "sha384-1qC0PnXk2fgMDybOtZF1ui4LM5Sxm7o0TbEkwfxTTVdlZvuNENNGCKUub7d644HP"],
    ["https://unpkg.com/@maplibre/maplibre-gl-leaflet@0.1.3/leaflet-maplibre-gl.js",
      "sha384-LIxE/QjpJKC2A91yD40ZisdYtFbgAjl58jqpo9/MUZNgwhqsTfzwrTlqv6nDdzzB"],
  ],
};

async function loadBaseMap() {
  for (const [src, integrity] of BASE_MAP.scripts) {
    await new Promise((onload, onerror) => {
      document.head.append(el("script", { src, integrity, crossOrigin: "anonymous", onload, onerror }));
    });
  }
  map.createPane("base").style.zIndex = 100;
  return L.maplibreGL({ style: BASE_MAP.style, pane: "base", attributionControl: { customAttribution: BASE_MAP.credit } });
}

function baseMapToggle() {
  const failed = () => showMessage("The base map could not be loaded. It needs an internet connection.");
  let layer = null;
  const label = toggle(false, async () => {
    const box = label.firstChild;
    box.disabled = true;
    try {
      layer ??= await loadBaseMap();
      if (box.checked) layer.addTo(map).getMaplibreMap().on("error", failed);
      else layer.remove();
    } catch {
      box.checked = false;
      failed();
    }
    box.disabled = false;
  }, "Base map (online)");
  return label;
}

// Positions in the data are pixels of the finest zoom level, counted from data.origin.
const TILE = 512;
const toLatLng = (x, y) => map.unproject([data.origin[0] + x, data.origin[1] + y], data.zoom);

function tileAddress(layer, name) {
  const entry = layer.tiles[name];
  return entry && (layer.folder ? `${layer.folder}/${name}.${entry}` : entry);
}

function pictureLayer(layer, options) {
  let lowest = layer.zoom;
  for (const name in layer.tiles) lowest = Math.min(lowest, parseInt(name));
  const nameOf = (at) => `${at.z}_${at.x}_${at.y}`;
  const Tiles = L.TileLayer.extend({
    getTileUrl: (at) => tileAddress(layer, nameOf(at)) || L.Util.emptyImageUrl,
  });
  const bounds = L.latLngBounds(toLatLng(0, 0), toLatLng(...data.size));
  return new Tiles("", { className: "picture", tileSize: TILE, minNativeZoom: lowest, maxNativeZoom: layer.zoom, maxZoom: 26, noWrap: true, bounds, ...options })
    .on("tileloadstart", ({ tile, coords }) => {
      const stencil = layer.stencils[nameOf(coords)];
      if (stencil) tile.style.webkitMask = `url(${stencil}) 0 0 / 100% 100% no-repeat`;
    })
    .on("tileerror", () => {
      const folder = decodeURIComponent(layer.folder?.split("/")[0]);
      showMessage(`The imagery is missing. It is in the folder ${folder}, which must be kept beside this page.`);
    });
}
