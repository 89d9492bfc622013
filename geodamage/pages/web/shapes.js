// Buildings drawn on canvas tiles through a grid index, which stays quick at any number of them.
const BUCKET = 256;
const rings = [], boxes = [], buckets = new Map();
{
  const { steps, corners, unit } = data.shapes;
  let x = 0, y = 0, step = 0, ring = 0;
  data.shapes.rings.forEach((count, index) => {
    const box = [Infinity, Infinity, -Infinity, -Infinity], own = [];
    for (let r = 0; r < count; r++) {
      const path = [];
      for (let c = corners[ring++]; c > 0; c--) {
        x += steps[step++] * unit;
        y += steps[step++] * unit;
        path.push(x, y);
        box[0] = Math.min(box[0], x); box[1] = Math.min(box[1], y);
        box[2] = Math.max(box[2], x); box[3] = Math.max(box[3], y);
      }
      own.push(path);
    }
    rings.push(own);
    boxes.push(box);
    if (!count) return;
    const wide = box[2] - box[0] > BUCKET || box[3] - box[1] > BUCKET;
    const key = wide ? "wide" : `${Math.floor(box[0] / BUCKET)} ${Math.floor(box[1] / BUCKET)}`;
    if (!buckets.has(key)) buckets.set(key, []);
    buckets.get(key).push(index);
  });
}

function within(left, top, right, bottom) {
  const [a, b, c, d] = [left - BUCKET, top - BUCKET, right, bottom].map((v) => Math.floor(v / BUCKET));
  let lists = [buckets.get("wide")];
  if ((c - a + 1) * (d - b + 1) > buckets.size) lists = [...buckets.values()];
  else for (let x = a; x <= c; x++) for (let y = b; y <= d; y++) lists.push(buckets.get(`${x} ${y}`));
  const found = [];
  for (const list of lists) for (const i of list || []) {
    const box = boxes[i];
    if (box[2] >= left && box[0] <= right && box[3] >= top && box[1] <= bottom) found.push(i);
  }
  return found;
}

function trace(context, index, left, top, scale) {
  for (const path of rings[index]) {
    const x = (path[0] - left) * scale, y = (path[1] - top) * scale;
    if (path.length === 2) {
      context.moveTo(x + 5, y);
      context.arc(x, y, 5, 0, 2 * Math.PI);
      continue;
    }
    context.moveTo(x, y);
    for (let k = 2; k < path.length; k += 2) context.lineTo((path[k] - left) * scale, (path[k + 1] - top) * scale);
  }
}

function hatching(context, colour) {
  const canvas = el("canvas", { width: 6, height: 6 }), pen = canvas.getContext("2d");
  pen.fillStyle = colour;
  pen.fillRect(0, 0, 6, 6);
  pen.strokeStyle = "#fff";
  pen.moveTo(0, 6);
  pen.lineTo(6, 0);
  pen.stroke();
  return context.createPattern(canvas, "repeat");
}

// A layer of canvas tiles. `draw` gets the buildings near a tile, and the tile's corner and scale.
function canvasLayer(zIndex, draw) {
  const Layer = L.GridLayer.extend({
    createTile(at) {
      const ratio = Math.min(devicePixelRatio, 2), canvas = el("canvas", { width: 256 * ratio, height: 256 * ratio });
      const context = canvas.getContext("2d"), scale = 2 ** (at.z - data.zoom), pad = 24 / scale;
      const left = (at.x * 256) / scale - data.origin[0], top = (at.y * 256) / scale - data.origin[1];
      context.scale(ratio, ratio);
      draw(context, within(left - pad, top - pad, left + 256 / scale + pad, top + 256 / scale + pad), left, top, scale);
      return canvas;
    },
  });
  return new Layer({ maxZoom: 26, zIndex, noWrap: true });
}

// `shown(index)` says whether a building passes the filters. Worse classes are drawn last.
function buildingLayer(shown) {
  return canvasLayer(9, (context, near, left, top, scale) => {
    const byClass = data.classes.map(() => []);
    const far = scale < 0.1 * data.metresPerPixel, close = scale > 3 * data.metresPerPixel;
    for (const i of near) if (shown(i)) byClass[data.labels[i]].push(i);
    context.lineJoin = "round";
    context.lineWidth = 1.6;
    const numbers = [...data.classes.keys()], isReal = (number) => data.classes[number].real;
    for (const number of [...numbers.filter((k) => !isReal(k)), ...numbers.filter(isReal)]) {
      const { colour, real } = data.classes[number], opacity = real && close ? 0.1 : 0.4;
      context.strokeStyle = colour;
      context.fillStyle = real || far ? colour : hatching(context, colour);
      for (const i of byClass[number]) {
        const box = boxes[i], size = Math.max(box[2] - box[0], box[3] - box[1]) * scale;
        if (size < 5 && (size > 0 || far)) {
          context.fillRect((box[0] - left) * scale - 1, (box[1] - top) * scale - 1, 3.5, 3.5);
          continue;
        }
        context.beginPath();
        trace(context, i, left, top, scale);
        context.globalAlpha = size === 0 ? 1 : opacity;
        context.fill("evenodd");
        context.globalAlpha = 1;
        context.stroke();
      }
    }
  });
}

function buildingAt(latlng, shown) {
  const point = map.project(latlng, data.zoom), x = point.x - data.origin[0], y = point.y - data.origin[1];
  const reach = 10 * 2 ** (data.zoom - map.getZoom()), context = el("canvas").getContext("2d");
  let best = -1, least = Infinity;
  for (const i of within(x - reach, y - reach, x + reach, y + reach).filter(shown)) {
    context.beginPath();
    trace(context, i, x, y, 1);
    const away = Math.hypot((boxes[i][0] + boxes[i][2]) / 2 - x, (boxes[i][1] + boxes[i][3]) / 2 - y);
    const score = away + (context.isPointInPath(0, 0, "evenodd") ? 0 : 1e9);
    if (score < least) [best, least] = [i, score];
  }
  return best;
}

const middleOf = (i) => toLatLng((boxes[i][0] + boxes[i][2]) / 2, (boxes[i][1] + boxes[i][3]) / 2);

function valueOf(name, index) {
  const column = data.columns[name];
  return (column.codes ? column.texts[column.codes[index]] : column[index]) ?? null;
}
