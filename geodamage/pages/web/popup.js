// A building's popup: before and after chips cut from the map's tiles, probabilities, attributes.
const reviewed = new Set(data.reviewed);

function chipOf(layer, index, caption) {
  const box = boxes[index], canvas = el("canvas", { width: 256, height: 256 }), context = canvas.getContext("2d");
  const side = Math.min(Math.max(1.5 * (box[2] - box[0]), 1.5 * (box[3] - box[1]), 36 / data.metresPerPixel), 2048);
  const left = (box[0] + box[2] - side) / 2, top = (box[1] + box[3] - side) / 2, scale = 256 / side;
  const outline = () => {
    context.beginPath();
    trace(context, index, left, top, scale);
    context.strokeStyle = "#fff";
    context.lineWidth = 1.5;
    context.stroke();
  };
  const [worldX, worldY] = [left + data.origin[0], top + data.origin[1]];
  for (let x = Math.floor(worldX / 512); x * 512 < worldX + side; x++) {
    for (let y = Math.floor(worldY / 512); y * 512 < worldY + side; y++) {
      const src = tileAddress(layer, layer.zoom, x, y);
      if (!src) continue;
      const image = el("img", { src, onload: () => {
        context.drawImage(image, (x * 512 - worldX) * scale, (y * 512 - worldY) * scale, 512 * scale, 512 * scale);
        outline();
      } });
    }
  }
  return el("figure", {}, canvas, caption);
}

function openBuilding(index) {
  const kind = data.classes[data.labels[index]], rows = [], used = new Set(["building_id"]);
  for (const { name, label, colour } of data.classes) {
    const column = `p_${name.replaceAll("-", "_")}`, chance = column in data.columns ? valueOf(column, index) : null;
    used.add(column);
    if (chance === null) continue;
    const bar = el("span", { className: "bar" });
    Object.assign(bar.style, { width: `${chance * 100}px`, background: colour });
    rows.push([label, bar, `${Math.round(chance * 100)}%`]);
  }
  for (const name in data.columns) {
    const value = valueOf(name, index);
    if (used.has(name) || value === null) continue;
    rows.push([name, name === "status" && !kind.real && data.reasons[value] ? `${value}: ${data.reasons[value]}` : String(value)]);
  }
  const chips = [["pre", "Before"], ["post", "After"]].filter(([date]) => data.imagery[date]);
  const heading = `Building ${valueOf("building_id", index)}: ${kind.label}${reviewed.has(index) ? " (reviewed)" : ""}`;
  const content = el("div", { className: "popup" },
    el("h3", {}, swatch(kind.colour, !kind.real), heading),
    el("div", { className: "chips" }, ...chips.map(([date, caption]) => chipOf(data.imagery[date], index, caption))),
    tableOf(rows));
  L.popup({ minWidth: 266, maxWidth: 266, maxHeight: Math.min(440, innerHeight - 150) }).setLatLng(middleOf(index)).setContent(content).openOn(map);
}
