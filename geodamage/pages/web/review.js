// The review page: its views, keys and dialogs. The address remembers the view over a reload.
import { MapView } from "./review-map.js";
import { showLearning, showStatus } from "./review-panel.js";
import { all, allSaved, call, el, events, one, say, send, session, swatch, undo, words } from "./review-session.js";
import { Single } from "./review-single.js";
import { History, Sheet } from "./review-tiles.js";

const VIEWS = { sheet: Sheet, map: MapView, history: History };
const KEYS = { "not-a-building": "n", unsure: "s" };
const POLL_MS = 3000;
let view = null, mode = null;

function open(wanted = mode, column = session.column) {
  const { columns, dates } = session.status;
  session.column = Object.hasOwn(columns, column) ? column : "damage";
  for (const element of all("[data-damage-only]")) element.hidden = session.column !== "damage";
  mode = all("[data-mode]").some((button) => button.dataset.mode === wanted && !button.hidden) ? wanted : "teach";
  history.replaceState(null, "", `#${new URLSearchParams({ mode, column: session.column })}`);
  for (const button of all("[data-mode]")) button.ariaPressed = button.dataset.mode === mode;
  one("column").replaceChildren(...Object.keys(columns).map((name) => new Option(name, name, false, name === session.column)));
  one("verdicts").replaceChildren(...columns[session.column].map(([verdict], index) => verdictButton(verdict, index)));
  one("before").hidden = dates.length < 2 || !VIEWS[mode];

  if (view) {
    view.closed = true;
    view.close?.();
  }
  for (const element of all(".view")) element.hidden = true;
  if (mode === "map" || mode === "history") letGo();
  view = VIEWS[mode] ? new VIEWS[mode]() : new Single(mode);
  view.element.hidden = false;
  showButtons();
}

// Let the other reviewers have what this tab was holding.
function letGo() {
  call("next", { queue: "teach", count: 0 }, { keepalive: true }).catch(() => {});
}

function verdictButton(verdict, index) {
  const key = Object.hasOwn(KEYS, verdict) ? KEYS[verdict] : "1234567890"[index];
  const button = el("button", {}, ...(key ? [el("kbd", {}, key.toUpperCase())] : []), swatch(verdict), words(verdict));
  if (key) button.dataset.key = key;
  button.onclick = whileSaving(() => view.judge(verdict, !Object.hasOwn(KEYS, verdict)));
  return button;
}

// While the server cannot save, more verdicts would only pile up where they can be lost.
function whileSaving(action) {
  return () => {
    if (session.stalled) return;
    say("");
    action();
  };
}

function showButtons() {
  one("accept").hidden = !view?.acceptLabel;
  one("accept").lastChild.textContent = view?.acceptLabel ?? "";
  one("undo").disabled = !session.done.length;
  one("saved").textContent = session.outbox.length ? "Saving…" : "All saved";
}

let isPolling = false, pollAgain = false;

async function poll() {
  pollAgain = isPolling;
  if (isPolling) return;
  isPolling = true;
  const status = await call("status").catch((error) => void (view || say(error.message)));
  if (status) {
    const earlier = session.status;
    session.status = status;
    if (!view) {
      const address = new URLSearchParams(location.hash.slice(1));
      open(address.get("mode"), address.get("column"));
      pollAgain = session.column !== "damage";
    } else if (JSON.stringify([earlier.dates, earlier.columns]) !== JSON.stringify([status.dates, status.columns])) {
      open();
    } else if (earlier.version !== status.version) {
      view.regraded?.();
    }
    showStatus();
    await showLearning();
  }
  isPolling = false;
  if (pollAgain) setTimeout(poll, 300);
}

function setReviewer(name) {
  session.reviewer = name;
  one("who").textContent = name;
  sessionStorage.setItem("reviewer", name);
  if (session.status) return;
  send();
  allSaved().then(poll);
  setInterval(() => { poll(); view?.tick?.(); }, POLL_MS);
}

function toggle(button, bodyClass, isPressedWithClass) {
  button.onclick = () => {
    button.ariaPressed = document.body.classList.toggle(bodyClass) === isPressedWithClass;
    if (bodyClass === "before") view.showDate?.();
  };
}

for (const button of all("[data-mode]")) button.onclick = () => { say(""); open(button.dataset.mode); };
one("column").onchange = (event) => { open(mode, event.target.value); event.target.blur(); poll(); };
one("disputed").onclick = () => { one("only").value = "disputed"; open("history"); };
one("accept").onclick = whileSaving(() => view.accept());
one("undo").onclick = whileSaving(() => {
  // An undo is shown where its verdict was given, so that nobody takes one back unseen.
  const { body, shown } = session.done.at(-1);
  const action = undo();
  if ((shown.queue ?? mode) !== mode || body.column !== session.column) open(shown.queue, body.column);
  view.undone(action);
});
toggle(one("before"), "before", true);
toggle(one("outlines"), "no-outlines", false);

one("who").onclick = () => one("naming").showModal();
one("naming").onclose = () => session.reviewer || one("naming").showModal();
one("naming").onsubmit = (event) => {
  event.preventDefault();
  setReviewer(event.target.reviewer.value.trim());
  localStorage.setItem("reviewer", session.reviewer);
  one("naming").close();
  document.activeElement.blur();
};
one("new-column").onclick = () => one("defining").showModal();
one("cancel").onclick = () => one("defining").close();
one("defining").onsubmit = async (event) => {
  event.preventDefault();
  const form = event.target, name = form.column.value.trim();
  try {
    await call("define", { name, classes: form.classes.value.split(",") });
    session.status = await call("status");
  } catch (error) {
    return void (form.querySelector(".problem").textContent = error.message);
  }
  one("defining").close();
  document.activeElement.blur();
  open("teach", name);
  poll();
};

events.addEventListener("change", showButtons);
events.addEventListener("saved", () => view && poll());
events.addEventListener("refused", async ({ detail }) => {
  if (!view) return;
  if (detail.status === 400 && view.refused) return view.refused(detail);
  await allSaved();
  await poll();
  open();
});

// A button that was clicked gives up the focus. One reached with Tab keeps it, and Enter presses it.
onclick = (event) => event.detail && event.target.closest("button")?.blur();
onkeydown = (event) => {
  if (!view || event.target.closest("input, select, dialog") || event.altKey) return;
  if (event.key === "Enter" && event.target.closest("button, a")) return;
  if (event.key === "Escape") return view.cancel();
  const withControl = event.ctrlKey || event.metaKey;
  const isUndo = withControl ? event.key === "z" : event.key === "Backspace";
  if (withControl && !isUndo) return;
  // Some keyboards give digits only with Shift, so the place of the key counts.
  const key = isUndo ? "u" : (/^Digit(\d)$/.exec(event.code)?.[1] ?? event.key.toLowerCase());
  const button = all("#bar [data-key], footer [data-key]").find((candidate) => candidate.dataset.key === key);
  if (!button || button.hidden) return;
  event.preventDefault();
  if (!event.repeat) button.click();
};
onbeforeunload = (event) => { if (session.stalled) event.preventDefault(); };
onpagehide = () => {
  for (const { path, body } of session.outbox.filter((entry) => entry.path === "save")) call(path, body, { keepalive: true }).catch(() => {});
  if (view) letGo();
};

if (session.reviewer || document.body.dataset.shared === "false") setReviewer(session.reviewer ?? "Analyst");
else one("naming").showModal();
