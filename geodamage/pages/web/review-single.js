// One building or cell at a time. The next ones are loaded ahead, so a key is answered at once.
import { Card } from "./review-pictures.js";
import { announce, call, el, one, save, say, session, unsavedKeys, words } from "./review-session.js";

const AHEAD = 14, FETCH_AT_LEAST = 3;
const EMPTY = {
  teach: "Every building has a verdict, or is with another reviewer.",
  flagged: "No flagged building is left.",
  sample: "The whole sample is reviewed, or is with other reviewers.",
  cells: "Every square has been searched, or is with another reviewer.",
  second: "No verdict of another reviewer is left to check.",
};

export class Single {
  element = one("single");
  cards = [];
  skipped = [];
  pin = null;
  exhausted = false;

  constructor(queue) {
    this.queue = queue;
    this.show();
    this.fill();
  }

  get card() {
    return this.cards[0]?.state === "ready" ? this.cards[0] : null;
  }

  get acceptLabel() {
    return this.cards[0]?.isCell ? "No more are missed" : null;
  }

  newCard(item) {
    return new Card(item, (card) => card === this.cards[0] && this.show());
  }

  async fill() {
    const count = AHEAD - this.cards.length;
    if (this.filling || count < FETCH_AT_LEAST) return;
    this.filling = true;
    const holding = [...this.cards.map((card) => card.key), ...this.skipped, ...unsavedKeys()];
    const items = await call("next", { queue: this.queue, count, holding }).catch(() => null);
    this.filling = false;
    if (this.closed || !items) return;
    const wasEmpty = !this.cards.length, held = new Set(this.cards.map((card) => card.key));
    this.cards.push(...items.filter((item) => !held.has(item.key)).map((item) => this.newCard(item)));
    this.exhausted = items.length < count;
    if (wasEmpty) this.show();
    if (!this.exhausted) this.fill();
  }

  // Called every few seconds. Other reviewers may have let go of their work.
  tick() {
    this.fill();
  }

  task() {
    const card = this.cards[0];
    if (!card) return this.exhausted ? EMPTY[this.queue] : "Loading…";
    if (card.state === "failed") return "This picture could not be loaded. Your earlier verdicts are not affected.";
    if (card.state === "loading") return "Loading…";
    if (card.isCell) return "Does a building in the white square have no blue outline? Click it and give its grade.";
    const { building_id, guess, confidence } = card.item;
    const model = guess ? ` The model says: ${words(guess)}, ${Math.round(confidence * 100)}% sure.` : "";
    return `Building ${building_id}.${model}`;
  }

  show() {
    if (this.closed) return;
    const card = this.cards[0];
    one("task").textContent = this.task();
    this.element.dataset.key = this.card?.key ?? "";
    this.element.classList.toggle("pair", session.status.dates.length > 1);
    if (card?.state === "failed") {
      const retry = el("button", { onclick: () => { card.load(); this.show(); } }, "Try again");
      const skip = el("button", { onclick: () => { this.skipped.push(card.key); this.advance(); } }, "Skip it");
      this.element.replaceChildren(retry, skip);
    } else {
      this.card?.draw(this.pin);
      this.element.replaceChildren(...(this.card?.chips ?? []).map((chip) => this.figure(chip)));
    }
    announce("change");
  }

  figure(chip) {
    chip.onclick = (event) => {
      if (!this.card?.isCell) return;
      const box = chip.getBoundingClientRect();
      const pin = { x: (event.clientX - box.left) / box.width, y: (event.clientY - box.top) / box.height };
      const isOnPin = this.pin && Math.hypot(pin.x - this.pin.x, pin.y - this.pin.y) < 0.03;
      this.pin = isOnPin ? null : pin;
      this.show();
    };
    return el("figure", {}, chip, el("figcaption", {}, chip.firstChild.alt));
  }

  advance() {
    this.cards.shift();
    this.show();
    this.fill();
  }

  judge(verdict, isGrade) {
    const card = this.card, sample = this.queue === "sample" || this.queue === "cells";
    if (!card) return say("No picture is shown, so that key was not used.");
    const shown = { queue: this.queue, items: [card.item] };
    if (!card.isCell) {
      save({ sample, verdicts: { [card.key]: verdict } }, shown);
      return this.advance();
    }
    if (!this.pin || !isGrade) return say("Click the missed building first, then give one of the four grades.");
    const mark = { rings: [[[this.pin.x * 1000, this.pin.y * 1000]]] };
    save({ sample, missed: { on: card.key, ...this.pin, verdict } }, structuredClone(shown));
    card.item.marks.push({ ...mark, action: session.done.at(-1).body.action });
    this.cancel();
  }

  accept() {
    if (!this.card?.isCell) return;
    if (this.pin) return say("Give the marked building a grade first, or click the mark to remove it.");
    save({ sample: true, cell: this.card.key }, { queue: this.queue, items: [this.card.item] });
    this.advance();
  }

  cancel() {
    this.pin = null;
    this.show();
  }

  undone({ shown }) {
    if (shown.queue !== this.queue) return;
    const [item] = shown.items;
    this.cards = [this.newCard(item), ...this.cards.filter((card) => card.key !== item.key)];
    this.cancel();
  }

  refused({ body }) {
    const item = this.cards[0]?.item;
    if (item) item.marks = item.marks.filter((mark) => mark.action !== body.action);
    this.show();
  }
}
