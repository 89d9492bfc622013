// A list of every photo, and a marker for each one whose GPS tags place it.
const placed = data.photos.filter((photo) => photo.at);
const linkTo = (photo) => el("a", { href: `${photo.folder}/map.html` }, photo.name);
const pictureOf = (photo) => (photo.overlay ? el("img", { src: `${photo.folder}/overlay.jpg`, loading: "lazy", alt: "" }) : "");

for (const photo of placed) {
  const content = el("div", { className: "popup" }, el("h3", {}, linkTo(photo)), pictureOf(photo), tableOf(photo.counts));
  L.circleMarker(photo.at, { radius: 8, color: "#222", weight: 1, fillColor: photo.colour, fillOpacity: 1 })
    .bindPopup(content, popupOptions()).addTo(map);
}

function entryOf(photo) {
  const counts = photo.counts.filter(([, count]) => count).map(([name, count]) => `${name}: ${formatCount(count)}`);
  const facts = [counts.join(", ") || "No buildings found", ...(photo.at ? [] : ["no GPS position"])];
  return el("li", {}, swatch(photo.colour), el("span", {}, linkTo(photo), el("small", {}, facts.join(" · ")), placed.length ? "" : pictureOf(photo)));
}

const panel = addPanel(`${formatCount(data.photos.length)} photos`, noteOf("Photos may overlap, so their counts are not added up."),
  placed.length ? baseMapToggle() : noteOf("No photo has a GPS position, so there is no map."),
  el("ol", { className: "photos" }, ...data.photos.map(entryOf)));
if (placed.length) {
  const padding = { paddingTopLeft: [40, 40], paddingBottomRight: [isSmallScreen() ? 40 : PANEL_WIDTH + 40, 40] };
  map.fitBounds(placed.map((photo) => photo.at), { maxZoom: 18, ...padding });
} else {
  panel.open = true;
  panel.classList.add("whole-page");
}
