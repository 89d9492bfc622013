// One marker a photo, where its GPS tags place it.
for (const photo of data.photos) {
  const content = el("div", { className: "popup" },
    el("h3", {}, el("a", { href: `${photo.folder}/map.html` }, photo.name)),
    photo.overlay ? el("img", { src: `${photo.folder}/overlay.jpg`, loading: "lazy" }) : "",
    tableOf(photo.counts));
  L.circleMarker(photo.at, { radius: 8, color: "#222", weight: 1, fillColor: photo.colour, fillOpacity: 1 })
    .bindPopup(content, { minWidth: 266 }).addTo(map);
}
map.fitBounds(data.photos.map((photo) => photo.at), { maxZoom: 18, padding: [40, 40] });
addPanel("Photos", baseMapToggle(), el("p", { className: "note" }, "Photos may overlap, so their counts are not totalled."));
