// A building's popup: the user's own names for it, pictures cut from the map's tiles, and its columns.
const CHIP_PIXELS = 300, CHIP_METRES = 36;
const reviewed = new Set(data.reviewed), unsure = new Set(data.unsure);
const labelOf = (name) => data.classes.find((kind) => kind.name === name)?.label ?? data.reasons[name] ?? name;

const addressOf = (index) => data.addressColumns.map((name) => valueOf(name, index) ?? "").join(" ").replace(/\s+/g, " ").trim();

// The user's id and address for a building, as far as there are any.
function namesOf(index) {
  const id = data.idColumn === null ? null : valueOf(data.idColumn, index);
  return [addressOf(index), id === null ? "" : `${data.idColumn} ${id}`].filter(Boolean);
}

const loadImage = (src) => new Promise((done) => {
  const image = el("img", { src, onload: () => done(image), onerror: () => done(null) });
});

// A tile as a picture that is transparent where there is no imagery, or null if there is none.
async function loadTile(layer, name) {
  const address = tileAddress(layer, name), image = address && await loadImage(address);
  if (!image || !layer.stencils[name]) return image;
  const canvas = el("canvas", { width: TILE, height: TILE }), context = canvas.getContext("2d");
  context.drawImage(await loadImage(layer.stencils[name]), 0, 0);
  context.globalCompositeOperation = "source-in";
  context.drawImage(image, 0, 0);
  return canvas;
}

// `shift` is the step from the outline to where the building was measured to be on this image.
async function paintChip(canvas, layer, index, shift) {
  const box = boxes[index], context = canvas.getContext("2d");
  const side = Math.min(Math.max(1.5 * (box[2] - box[0]), 1.5 * (box[3] - box[1]), CHIP_METRES / data.metresPerPixel), 2048);
  const left = (box[0] + box[2] - side) / 2, top = (box[1] + box[3] - side) / 2, scale = CHIP_PIXELS / side;
  const worldX = left + shift[0] + data.origin[0], worldY = top + shift[1] + data.origin[1];
  let painted = false;
  // Adding tiles up leaves no hairline where two of them share a pixel.
  context.globalCompositeOperation = "lighter";
  for (let x = Math.floor(worldX / TILE); x * TILE < worldX + side; x++) {
    for (let y = Math.floor(worldY / TILE); y * TILE < worldY + side; y++) {
      const tile = await loadTile(layer, `${layer.zoom}_${x}_${y}`);
      if (!tile) continue;
      context.drawImage(tile, (x * TILE - worldX) * scale, (y * TILE - worldY) * scale, TILE * scale, TILE * scale);
      painted = true;
    }
  }
  if (!painted) return;
  context.globalCompositeOperation = "source-over";
  trace(context, index, left, top, scale);
  context.strokeStyle = "#fff";
  context.lineWidth = 1.5;
  context.stroke();
}

function chipOf(layer, index, shift, caption) {
  const canvas = el("canvas", { width: CHIP_PIXELS, height: CHIP_PIXELS });
  if (layer) paintChip(canvas, layer, index, shift);
  // The words lie under the canvas, and show wherever it stays transparent.
  const frame = el("div", { className: "chip" }, canvas);
  frame.dataset.empty = "No imagery here";
  return el("figure", {}, frame, caption);
}

function chipsOf(index) {
  const shifts = data.shifts[index] ?? [0, 0, 0, 0], date = "image_date" in data.columns && valueOf("image_date", index);
  const later = data.covered.find(({ rows }) => rows.includes(index)) ?? data.imagery.post;
  const after = chipOf(later, index, shifts.slice(0, 2), date ? `After, ${date.slice(0, 10)}` : "After");
  return data.imagery.pre ? [chipOf(data.imagery.pre, index, shifts.slice(2), "Before"), after] : [after];
}

function remarksOn(index) {
  const remarks = [], change = data.changes?.[index], status = valueOf("status", index);
  if (data.classes[data.labels[index]].name === "not-assessed") remarks.push(`Why: ${data.reasons[status] ?? status}.`);
  if (reviewed.has(index)) remarks.push("A person gave this grade.");
  if (unsure.has(index)) remarks.push("A person looked and was unsure, so the model's grade stands.");
  if (needsReview(index)) remarks.push("A person should look before this grade is relied on.");
  if (change) remarks.push(change.isNew ? "New in the last update." : `Changed in the last update. Before: ${labelOf(change.before)}.`);
  return remarks.map((text) => el("p", { className: "remark" }, text));
}

const needsReview = (index) => "needs_review" in data.columns && Boolean(valueOf("needs_review", index));

function chancesOf(index) {
  const rows = [];
  for (const { label, colour, chanceColumn } of data.classes) {
    const chance = chanceColumn && valueOf(chanceColumn, index);
    if (chance === null) continue;
    const bar = el("span", { className: "bar" });
    Object.assign(bar.style, { width: `${chance * 100}px`, background: colour });
    rows.push([label, bar, `${Math.round(chance * 100)}%`]);
  }
  return rows;
}

function openBuilding(index) {
  const kind = data.classes[data.labels[index]], [name, ...otherNames] = namesOf(index);
  const valuesOf = (names) => names.map((column) => [column, valueOf(column, index)])
    .filter(([, value]) => value !== null).map(([column, value]) => [column, String(value)]);
  const section = (heading, rows) => (rows.length ? [el("h4", {}, heading), tableOf(rows)] : []);
  const told = ["building_id", ...data.userColumns, ...data.classes.map(({ chanceColumn }) => chanceColumn)];
  const content = el("div", { className: "popup" },
    name ? el("h3", {}, name) : "",
    ...otherNames.map((text) => el("p", { className: "own-id" }, text)),
    el(name ? "p" : "h3", { className: "grade" }, swatch(kind.colour, !kind.real), `Building ${valueOf("building_id", index)}: ${kind.label}`),
    ...remarksOn(index),
    el("div", { className: "chips" }, ...chipsOf(index)),
    ...section("The model's estimate", chancesOf(index)),
    ...section("Your data", valuesOf(data.userColumns)),
    ...section("Details", valuesOf(Object.keys(data.columns).filter((column) => !told.includes(column)))));
  L.popup(popupOptions()).setLatLng(middleOf(index)).setContent(content).openOn(map);
}
