const all = (selector) => [...document.querySelectorAll(selector)], one = (id) => document.getElementById(id);
let mode = "doubtful", state = {}, pin = null, outlines = true, busy = false;

async function call(path, body) {
  if (busy) return;
  busy = true;
  try {
    const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify({ mode, index: state.index, ...body }) };
    const response = await fetch(path, post);
    one("error").textContent = response.ok ? "" : await response.text();
    if (response.ok) [state, pin] = [await response.json(), null];
    await show();
  } catch {
    one("error").textContent = "The review server does not answer, so that was not saved. Start geodamage review again.";
  }
  busy = false;
  document.body.dataset.ready = `${mode} ${state.kind} ${state.index} ${state.undo}`;
}

// Keys are ignored until the pictures have loaded, so a verdict always belongs to what is shown.
async function show() {
  const cell = state.kind === "cell", images = state.kind ? all("#chips img") : [];
  one("chips").hidden = !state.kind;
  for (const image of images) {
    image.src = `chip?${new URLSearchParams({ kind: state.kind, index: state.index, date: image.dataset.date, outlines, saved: state.undo })}`;
  }
  await Promise.all(images.map((image) => image.decode()));
  one("progress").textContent = `${state.reviewed} of ${state.total} buildings reviewed` + (state.cells ? `, ${state.cells} cells checked` : "");
  one("task").textContent = !state.kind ? "Nothing is left in this queue. Run geodamage report for the counts."
    : cell ? "Is a building in the white square missed? Click it and press its grade. Then press Enter."
    : `Building ${state.id}` + (state.model ? `. The model says ${state.model}.` : "");
  for (const button of all("[data-mode]")) button.ariaPressed = button.dataset.mode === mode;
  all("[data-verdict]").forEach((button, k) => (button.disabled = !state.kind || (cell && (!pin || k > 3))));
  for (const mark of all(".pin")) {
    const image = mark.previousElementSibling;
    mark.hidden = !pin;
    if (pin) Object.assign(mark.style, { left: `${pin.x * image.width}px`, top: `${pin.y * image.height}px` });
  }
  one("finish").hidden = !cell;
  one("undo").disabled = !state.undo;
}

for (const button of all("[data-mode]")) button.onclick = () => { if (!busy) call(`state?mode=${(mode = button.dataset.mode)}`); };
for (const button of all("[data-verdict]")) {
  button.onclick = () => call(state.kind === "cell" ? "add" : "judge", { verdict: button.dataset.verdict, ...pin });
}
for (const image of all("#chips img")) {
  image.onclick = (event) => {
    if (state.kind === "cell") pin = { x: event.offsetX / image.width, y: event.offsetY / image.height };
    show();
  };
}
one("finish").onclick = () => call("finish", {});
one("undo").onclick = () => call("undo", {});
one("outlines").onclick = () => { outlines = !outlines; show(); };
onkeydown = (event) => {
  const key = event.key === "Backspace" || (event.key === "z" && (event.ctrlKey || event.metaKey)) ? "u" : event.ctrlKey || event.metaKey || event.altKey ? "" : event.key.toLowerCase();
  const button = all("[data-key]").find((candidate) => candidate.dataset.key === key);
  if (!button) return;
  event.preventDefault();
  if (!button.hidden && !event.repeat) button.click();
};
call(`state?mode=${mode}`);
