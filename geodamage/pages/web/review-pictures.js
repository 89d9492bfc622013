// A building's or a cell's pictures, with outlines drawn over them.
import { el, session } from "./review-session.js";

const SVG = "http://www.w3.org/2000/svg";

function path(rings, kind) {
  const line = document.createElementNS(SVG, "path");
  line.setAttribute("d", rings.map((ring) => `M${ring.join("L")}Z`).join(""));
  line.setAttribute("class", rings[0].length === 1 ? `${kind} point` : kind);
  return line;
}

// An item with its pictures, which start to load at once. Its `state` is loading, ready or failed.
export class Card {
  constructor(item, onSettled) {
    this.item = item;
    this.key = item.key;
    this.isCell = item.key.startsWith("cell-");
    this.onSettled = onSettled;
    this.load();
  }

  async load() {
    this.state = "loading";
    this.chips = session.status.dates.map((date) => {
      const drawing = document.createElementNS(SVG, "svg");
      drawing.setAttribute("viewBox", "0 0 1000 1000");
      const image = el("img", { src: `chip/${this.key}/${date}`, alt: date === "pre" ? "Before" : "After", draggable: false });
      const chip = el("span", { className: "chip" }, image, drawing);
      chip.dataset.date = date;
      return chip;
    });
    this.draw();
    const loads = this.chips.map(({ firstChild: image }) => new Promise((resolve) => {
      image.onload = () => resolve(true);
      image.onerror = () => resolve(false);
    }));
    this.state = (await Promise.all(loads)).every(Boolean) ? "ready" : "failed";
    this.onSettled(this);
  }

  draw(pin = null) {
    for (const chip of this.chips) {
      const known = this.item.marks.map((mark) => path(mark.rings, "known"));
      chip.lastChild.replaceChildren(path(this.item.outline, "own"), ...known);
      if (pin) chip.lastChild.append(path([[[pin.x * 1000, pin.y * 1000]]], "pin"));
    }
  }
}
