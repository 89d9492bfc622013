// The map. Buildings are selected with a click or a box, and all get one verdict.
import { all, allSaved, call, colourOf, number, one, save, say, session } from "./review-session.js";

const toLatLng = ([x, y]) => [-y, x];
const SELECTED = "#ff3df5";
let lastView = null;

export class MapView {
  element = one("map");
  shapes = new Map();
  selected = new Set();
  pin = null;

  constructor() {
    this.element.hidden = false;
    [this.key, this.width, this.height] = session.status.map;
    this.bounds = L.latLngBounds([0, 0], toLatLng([this.width, this.height]));
    this.map = L.map("ground", { crs: L.CRS.Simple, minZoom: -20, maxZoom: 4, zoomSnap: 0.25, preferCanvas: true, boxZoom: false, doubleClickZoom: false, keyboard: false, attributionControl: false, zoomAnimation: false, fadeAnimation: false });
    this.drawn = L.layerGroup().addTo(this.map);
    if (lastView?.key === this.key) this.map.setView(lastView.centre, lastView.zoom);
    else this.map.fitBounds(this.bounds);
    this.map.on("moveend", () => this.fetch());
    this.map.on("click", (event) => this.tool === "add" && this.mark(event.latlng));
    one("ground").onpointerdown = (event) => this.startBox(event);
    for (const button of all("[data-tool]")) button.onclick = () => this.use(button.dataset.tool);
    this.use("move");
    this.showDate();
    this.fetch();
  }

  close() {
    this.map.remove();
  }

  showDate() {
    const date = document.body.classList.contains("before") ? "pre" : "post";
    this.imagery?.remove();
    this.imagery = L.tileLayer(`tile/${this.key}/${date}/{z}/{x}/{y}`, { minZoom: -20, maxZoom: 4, maxNativeZoom: 1, bounds: this.bounds }).addTo(this.map);
  }

  use(tool) {
    this.tool = tool;
    for (const button of all("[data-tool]")) button.ariaPressed = button.dataset.tool === tool;
    one("ground").classList.toggle("drawing", tool !== "move");
    this.cancel();
  }

  async fetch() {
    const view = this.map.getBounds();
    const bounds = (this.asked = [view.getWest(), -view.getNorth(), view.getEast(), -view.getSouth()]);
    lastView = { key: this.key, centre: this.map.getCenter(), zoom: this.map.getZoom() };
    await allSaved();
    const marks = await call("map", { bounds }).catch((error) => void say(error.message));
    if (this.closed || !marks || bounds !== this.asked) return;
    this.drawn.clearLayers();
    this.shapes.clear();
    this.crowded = marks.some((mark) => !mark.key);
    for (const mark of marks) {
      const rings = mark.rings.map((ring) => ring.map(toLatLng));
      const shape = rings[0].length === 1 ? L.circleMarker(rings[0][0], { radius: mark.key ? 7 : 2 }) : L.polygon(rings);
      Object.assign(shape, { mark, middle: L.latLngBounds(rings.flat()).getCenter() }).addTo(this.drawn);
      this.paint(shape);
      if (!mark.key) continue;
      this.shapes.set(mark.key, shape);
      shape.on("click", () => this.toggle(mark.key));
    }
    // What has left the screen is no longer selected, so no verdict goes to an unseen building.
    this.select([...this.selected].filter((key) => this.shapes.has(key)));
  }

  paint(shape) {
    const { key, label, judged } = shape.mark, isSelected = this.selected.has(key);
    shape.setStyle({ color: isSelected ? SELECTED : colourOf(label), weight: isSelected ? 4 : 2, fillColor: colourOf(label), fillOpacity: judged ? 0.45 : 0 });
  }

  select(keys) {
    this.selected = new Set(keys);
    this.shapes.forEach((shape) => this.paint(shape));
    one("task").textContent = this.task();
    this.element.dataset.buildings = this.shapes.size;
  }

  task() {
    if (this.tool === "add") return "Click the middle of a building that has no outline, and give its grade.";
    if (this.crowded) return "Zoom in to select buildings.";
    if (this.selected.size) return `Selected: ${number(this.selected.size)}. Give them all one verdict.`;
    return "Click buildings, or hold Shift and drag a box around them. Filled ones have a verdict.";
  }

  toggle(key) {
    if (this.tool === "add" || this.hasDragged) return;
    if (!this.selected.delete(key)) this.selected.add(key);
    this.select(this.selected);
  }

  startBox(down) {
    const isBox = this.tool === "box" || down.shiftKey;
    this.hasDragged = false;
    if (!isBox || down.target.closest(".leaflet-control")) return;
    const start = this.map.mouseEventToLatLng(down);
    const box = L.rectangle([start, start], { color: SELECTED, weight: 1, interactive: false }).addTo(this.map);
    this.map.dragging.disable();
    onpointermove = (move) => {
      this.hasDragged ||= Math.hypot(move.clientX - down.clientX, move.clientY - down.clientY) > 5;
      box.setBounds([start, this.map.mouseEventToLatLng(move)]);
    };
    onpointerup = onpointercancel = () => {
      onpointermove = onpointerup = onpointercancel = null;
      const view = this.map.getBounds(), chosen = box.getBounds();
      const inside = [...this.shapes].filter(([, { middle }]) => chosen.contains(middle) && view.contains(middle));
      box.remove();
      this.map.dragging.enable();
      if (this.hasDragged) this.select([...this.selected, ...inside.map(([key]) => key)]);
    };
  }

  mark(place) {
    this.cancel();
    if (this.bounds.contains(place)) this.pin = L.circleMarker(place, { color: SELECTED, radius: 8 }).addTo(this.map);
  }

  judge(verdict, isGrade) {
    const isShown = all("#ground img.leaflet-tile").every((tile) => tile.complete && tile.naturalWidth);
    if (!isShown) return say("The imagery has not loaded, so that key was not used.");
    if (this.pin && isGrade) {
      const { lat, lng } = this.pin.getLatLng();
      save({ missed: { on: this.key, x: lng / this.width, y: -lat / this.height, verdict } });
    } else if (this.selected.size) {
      save({ verdicts: Object.fromEntries([...this.selected].map((key) => [key, verdict])) });
      for (const key of this.selected) Object.assign(this.shapes.get(key).mark, { label: verdict, judged: true });
    } else {
      return say(this.pin ? "Give one of the four grades." : "Select one or more buildings first.");
    }
    this.cancel();
    this.fetch();
  }

  cancel() {
    this.pin?.remove();
    this.pin = null;
    this.select([]);
  }

  regraded() {
    this.fetch();
  }

  undone() {
    this.fetch();
  }
}
