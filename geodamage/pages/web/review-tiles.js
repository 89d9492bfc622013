// Many buildings at once: the sheet to correct and accept, and the earlier verdicts.
import { Card } from "./review-pictures.js";
import { allSaved, announce, call, colourOf, el, number, one, save, say, session, swatch, unsavedKeys, words } from "./review-session.js";

const SIZE = 24, GLANCE_MS = 700;

// A card as a button that can be selected.
class Tile extends Card {
  selected = false;
  button = el("button", { className: "tile", onclick: () => this.toggle() });

  constructor(item, verdict) {
    super(item, () => this.show());
    this.verdict = verdict;
    this.button.dataset.key = item.key;
    this.show();
  }

  toggle() {
    if (this.state === "failed") this.load();
    else this.selected = !this.selected;
    this.show();
  }

  show() {
    const label = this.verdict ? [swatch(this.verdict), words(this.verdict)] : ["No guess"];
    const said = this.item.opinions.map(({ reviewer, verdict, at }) => el("small", { title: at ?? "" }, `${reviewer ?? "No name"}: ${words(verdict)}`));
    const caption = this.state === "failed" ? ["No picture. Click to try again."] : [...label, ` (${this.item.building_id})`, ...said];
    this.button.replaceChildren(...this.chips, el("span", {}, ...caption));
    this.button.style.setProperty("--colour", colourOf(this.verdict));
    this.button.ariaPressed = this.selected;
    this.button.dataset.state = this.state;
    this.button.classList.toggle("changed", !this.item.opinions.length && this.verdict !== this.item.guess);
  }
}

// Give the selected tiles a verdict, and return them.
function relabel(tiles, verdict) {
  const chosen = tiles.filter((tile) => tile.selected && tile.state === "ready");
  if (!chosen.length) say("Click one or more pictures first, then give their verdict.");
  for (const tile of chosen) Object.assign(tile, { verdict, selected: false }).show();
  return chosen;
}

function deselect(tiles) {
  for (const tile of tiles) Object.assign(tile, { selected: false }).show();
}

const verdictsOf = (tiles) => Object.fromEntries(tiles.map((tile) => [tile.key, tile.verdict]));

export class Sheet {
  element = one("sheet");
  sheets = [];
  acceptLabel = "Accept the sheet";

  constructor() {
    this.show();
    this.fill();
  }

  get tiles() {
    return this.sheets[0] ?? [];
  }

  // Hold the sheet that is shown, and one more.
  async fill() {
    if (this.filling || this.sheets.length > 1) return;
    this.filling = true;
    const holding = [...this.sheets.flat().map((tile) => tile.key), ...unsavedKeys()];
    const items = await call("next", { queue: "sheet", count: SIZE, holding }).catch(() => null);
    this.filling = false;
    if (this.closed || !items) return;
    const classes = session.status.columns[session.column].map(([name]) => name);
    items.sort((a, b) => classes.indexOf(a.guess) - classes.indexOf(b.guess) || b.confidence - a.confidence);
    const wasEmpty = !this.sheets.length;
    this.exhausted = !items.length;
    if (items.length) this.sheets.push(items.map((item) => new Tile(item, item.guess)));
    if (wasEmpty) this.show();
    if (items.length) this.fill();
  }

  tick() {
    this.fill();
  }

  show() {
    const waiting = this.exhausted ? "Every building has a verdict, or is with another reviewer." : "Loading…";
    one("task").textContent = this.tiles.length ? "Click the pictures that are wrong and give their verdict. Then accept the sheet." : waiting;
    this.element.replaceChildren(...this.tiles.map((tile) => tile.button));
    this.element.scrollTop = 0;
    this.shownAt = performance.now();
    announce("change");
  }

  judge(verdict) {
    relabel(this.tiles, verdict);
  }

  accept() {
    const { tiles, element } = this;
    if (performance.now() - this.shownAt < GLANCE_MS) return say("This is a new sheet. Look at it, then accept it.");
    if (tiles.some((tile) => tile.selected)) return say("Give the selected pictures a verdict first, or click them again.");
    if (tiles.some((tile) => tile.state === "loading")) return say("Some pictures are still loading, so the sheet was not accepted.");
    if (element.scrollTop + element.clientHeight < element.scrollHeight - 40) {
      element.scrollTop += element.clientHeight - 60;
      return say("Look at the rest of the sheet too, then accept it.");
    }
    const seen = tiles.filter((tile) => tile.state === "ready" && tile.verdict);
    if (seen.length) save({ verdicts: verdictsOf(seen) }, { queue: "sheet", items: seen.map((tile) => tile.item) });
    const left = tiles.filter((tile) => !seen.includes(tile));
    if (seen.length && left.length) this.sheets[0] = left;
    else this.sheets.shift();
    this.show();
    this.fill();
  }

  cancel() {
    deselect(this.tiles);
  }

  undone({ body, shown }) {
    if (shown.queue !== "sheet") return;
    this.sheets.unshift(shown.items.map((item) => new Tile(item, body.verdicts[item.key])));
    this.show();
  }
}

export class History {
  element = one("history");
  tiles = [];

  constructor() {
    one("search").oninput = one("only").onchange = () => this.find(0);
    one("newer").onclick = () => this.find(this.start - SIZE);
    one("older").onclick = () => this.find(this.start + SIZE);
    one("found").replaceChildren();
    this.find(0);
  }

  async find(start) {
    const search = (this.search = { text: one("search").value, only: one("only").value, start });
    await allSaved();
    const answer = await call("earlier", search).catch((error) => void say(error.message));
    if (this.closed || !answer || search !== this.search) return;
    const [count, items] = answer;
    this.start = start;
    this.tiles = items.map((item) => new Tile(item, item.opinions.at(-1).verdict));
    one("found").replaceChildren(...this.tiles.map((tile) => tile.button));
    one("task").textContent = `Buildings found: ${number(count)}. Click a picture and give a new verdict. The latest one counts.`;
    one("newer").disabled = start === 0;
    one("older").disabled = start + SIZE >= count;
  }

  judge(verdict) {
    const chosen = relabel(this.tiles, verdict), { reviewer } = session;
    if (chosen.length) save({ verdicts: verdictsOf(chosen) });
    for (const tile of chosen) {
      tile.item.opinions = [...tile.item.opinions.filter((said) => said.reviewer !== reviewer), { reviewer, verdict }];
      tile.show();
    }
  }

  cancel() {
    deselect(this.tiles);
  }

  undone() {
    this.find(this.start);
  }
}
