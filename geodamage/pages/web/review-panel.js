// The panel beside the pictures: progress, the team, what has been learned, and the count.
import { allSaved, call, colourOf, el, number, one, say, session, swatch, words } from "./review-session.js";

function showTeam({ reviewed, total, reviewers, disputed }) {
  one("progress").textContent = `${number(reviewed)} of ${number(total)} buildings reviewed.`;
  one("team").textContent = Object.entries(reviewers).map(([name, count]) => `${name}: ${number(count)}`).join(", ");
  one("disputed").hidden = !disputed;
  one("disputed").textContent = `Disagreements: ${number(disputed)}`;
}

function showCount({ estimates, method, sampled, cells, needs_cells, total }) {
  const rows = Object.entries(session.column === "damage" ? estimates : {}).flatMap(([grade, [count, low, high]]) => {
    const most = Math.max(total, high);
    const bar = el("div", { style: `margin-left: ${(100 * low) / most}%; width: ${(100 * (high - low)) / most}%; background: ${colourOf(grade)}` });
    const figures = el("tr", {}, el("td", {}, swatch(grade), words(grade)), el("td", {}, el("b", {}, number(count))), el("td", {}, `${number(low)} to ${number(high)}`));
    figures.dataset.grade = grade;
    return [figures, el("tr", {}, el("td", { colSpan: 3 }, el("div", { className: "range" }, bar)))];
  });
  one("estimates").replaceChildren(...rows);
  const needed = needs_cells ? `10 buildings and 10 squares (so far ${sampled} and ${cells})` : `10 buildings (so far ${sampled})`;
  one("method").textContent = method ? `The ranges are 95% intervals. ${method}` : `It appears once the random sample has ${needed}.`;
}

export function showStatus() {
  showTeam(session.status);
  showCount(session.status);
}

let isBusy = false;

export async function showLearning() {
  const { column } = session;
  const progress = await call("progress").catch(() => null);
  if (!progress || isBusy || column !== session.column) return;
  one("gain").textContent = progress.text;
  one("prepare").hidden = !progress.can_prepare;
  one("keep").hidden = !progress.can_keep;
  one("keep").textContent = column === "damage" ? "Keep the new grades" : "Write the column";
  one("restore").hidden = !progress.can_undo;
}

const DONE = { prepare: "", keep: "Done. The folder has the new result.", restore: "The earlier grades are back." };

for (const name of Object.keys(DONE)) {
  one(name).onclick = async () => {
    if (isBusy) return;
    isBusy = true;
    one("outcome").textContent = "Working. On a large assessment this takes a while.";
    await allSaved();
    one("outcome").textContent = await call(name).then(() => DONE[name], (error) => say(error.message) && "");
    isBusy = false;
    showLearning();
  };
}
