// What all views share: who is reviewing what, and the queue of things to save.

export const one = (id) => document.getElementById(id);
export const all = (selector) => [...document.querySelectorAll(selector)];
export const number = (value) => Math.round(value).toLocaleString("en");
export const words = (name) => (session.column === "damage" || name === "unsure" ? name[0].toUpperCase() + name.slice(1).replaceAll("-", " ") : name);
export const colourOf = (verdict) => new Map(session.status.columns[session.column]).get(verdict) ?? "#5a5a5a";
export const say = (text) => (one("error").textContent = text);

export function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function swatch(verdict) {
  return el("span", { className: "swatch", style: `background: ${colourOf(verdict)}` });
}

const newId = () => crypto.getRandomValues(new Uint32Array(3)).join("-");
const remembered = (name) => JSON.parse(sessionStorage.getItem(name)) ?? [];

export const session = {
  tab: newId(),
  reviewer: sessionStorage.getItem("reviewer") ?? localStorage.getItem("reviewer"),
  column: "damage",
  status: null,
  // These two outlive a reload: what is still to be sent, and what can be undone.
  outbox: remembered("outbox"),
  done: remembered("done"),
  stalled: false,
};

// Events: "change" when the outbox or a view changes, "saved" and "refused" with the entry.
export const events = new EventTarget();
export const announce = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));

const NO_ANSWER = "The review server does not answer.";

// Resolve to the server's answer. An error's `status` is 0 if there was none.
export async function call(path, values = {}, options = {}) {
  const { tab, reviewer, column } = session;
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify({ tab, reviewer, column, ...values }), ...options };
  const response = await fetch(path, request).catch(() => null);
  if (response?.ok) return response.json();
  const text = response && response.status !== 500 ? await response.text() : NO_ANSWER;
  throw Object.assign(new Error(text), { status: response?.status ?? 0 });
}

function changed() {
  sessionStorage.setItem("outbox", JSON.stringify(session.outbox));
  sessionStorage.setItem("done", JSON.stringify(session.done.slice(-200)));
  announce("change");
}

// Save in the background. `shown` is what the view needs to show the same again after an undo.
export function save(values, shown = {}) {
  const body = { reviewer: session.reviewer, column: session.column, action: newId(), ...values };
  session.outbox.push({ path: "save", body });
  session.done.push({ body, shown });
  send();
}

// Take back this tab's last action, and return it.
export function undo() {
  const last = session.done.pop();
  if (!last) return null;
  const { action, reviewer, column } = last.body;
  session.outbox.push({ path: "undo", body: { action, reviewer, column, receipt: last.receipt } });
  send();
  return last;
}

// The keys of what this tab has judged, and the server has not yet heard of.
export function unsavedKeys() {
  return session.outbox.flatMap(({ body }) => [...Object.keys(body.verdicts ?? {}), ...(body.cell ? [body.cell] : [])]);
}

// Resolve once all that is queued has been saved.
export async function allSaved() {
  while (session.outbox.length) await new Promise((resolve) => events.addEventListener("change", resolve, { once: true }));
}

let sending = false;

export async function send() {
  changed();
  if (sending) return;
  sending = true;
  while (session.outbox.length) {
    const entry = session.outbox[0], isSame = (other) => other.body.action === entry.body.action;
    let outcome = "saved";
    try {
      const receipt = await call(entry.path, entry.body);
      for (const action of session.done.filter(isSame)) action.receipt = receipt;
      for (const undoing of session.outbox.slice(1).filter(isSame)) undoing.body.receipt = receipt;
      if (session.stalled) say("");
    } catch (error) {
      if (![400, 409].includes(error.status)) {
        session.stalled = true;
        say(`${error.message} Your last verdict is not saved yet. Keep this page open: it tries again by itself.`);
        await new Promise((resolve) => setTimeout(resolve, 1000));
        continue;
      }
      outcome = "refused";
      entry.status = error.status;
      session.done = session.done.filter((action) => !isSame(action));
      session.outbox = session.outbox.filter((other) => other === entry || !isSame(other));
      say(error.message);
    }
    session.stalled = false;
    session.outbox.shift();
    changed();
    announce(outcome, entry);
  }
  sending = false;
}
