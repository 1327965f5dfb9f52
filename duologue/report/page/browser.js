// Filters and lists the transcripts, and shows one, or two of the same task.

const LOOKAHEAD = "best candidate";
const unique = (values) => [...new Set(values)];
const sorted = (values) => unique(values).sort((a, b) => a.localeCompare(b, undefined, { numeric: true }));
const scenarioOf = (item) => data.tasks[item.task].name;

/** Those of the seats that count and that `policy` plays. A missing score is not among them. */
function scoresOf(item, { policy, judge, dimension }) {
  if (item.candidates) {
    const scores = item.candidates.map((one) => one.score).filter((score) => score != null);
    return dimension === LOOKAHEAD && scores.length > 0 ? [Math.max(...scores)] : [];
  }
  const seats = item.verdicts.find((verdict) => verdict.judge === judge)?.seats ?? [];
  return seats
    .filter((_, seat) => (item.tested_seat ?? seat) === seat && (!policy || item.policies[seat] === policy))
    .flatMap((scores) => scores.filter(([own]) => own === dimension).map(([, score]) => score));
}

function matches(item, wanted) {
  const low = wanted.low === "" ? -Infinity : Number(wanted.low);
  const high = wanted.high === "" ? Infinity : Number(wanted.high);
  const words = wanted.words.toLowerCase();
  return (
    (!wanted.run || item.run === wanted.run) &&
    (!wanted.policy || item.policies.includes(wanted.policy)) &&
    (!wanted.scenario || scenarioOf(item) === wanted.scenario) &&
    (!wanted.status || item.status === wanted.status) &&
    ((wanted.low === "" && wanted.high === "") || scoresOf(item, wanted).some((score) => low <= score && score <= high)) &&
    (!words || item.id.startsWith(words) || [...item.turns, ...(item.candidates ?? [])].some((move) => move.argument?.toLowerCase().includes(words)))
  );
}

function inOrder(items, wanted) {
  const sign = Number(wanted.order);
  if (!sign) return items;
  const rank = (item) => Math.min(...scoresOf(item, wanted).map((score) => sign * score));
  return items.toSorted((a, b) => rank(a) - rank(b) || 0);
}

/** The same draw comes first, and then the same partner. */
function othersOfTask(item) {
  const distance = (other) =>
    4 * (other.repeat !== item.repeat || other.tested_seat !== item.tested_seat) +
    item.policies.reduce((sum, policy, seat) => sum + (seat > 0 ? 3 : 2) * (other.policies[seat] !== policy), 0);
  return data.items
    .filter((other) => other !== item && other.task === item.task && !other.candidates === !item.candidates)
    .sort((a, b) => distance(a) - distance(b));
}

function describe(item) {
  const tested = item.tested_seat == null ? null : `seat ${item.tested_seat} tested`;
  const details = item.candidates ? [item.candidates[0]?.turn == null ? `lookahead at turn ${item.turns.length}` : `search of ${item.policies[item.tested_seat]} at turn ${item.candidates[0].turn}`] : [pairingOf(item), item.repeat > 0 && `repeat ${item.repeat}`, tested, item.attempt];
  return [...details, data.num_runs > 1 && item.run].filter(Boolean).join(", ");
}

function read(item) {
  const others = othersOfTask(item);
  const choice = el("select", new Option(others.length > 0 ? "nothing" : "no other of this task is here", ""));
  choice.append(...others.map((other, index) => new Option(describe(other), index)));
  Object.assign(choice, { id: "beside", disabled: others.length === 0 });
  const columns = el("div.columns");
  const draw = () => {
    const shown = choice.value === "" ? [item] : [item, others[choice.value]];
    columns.replaceChildren(...shown.map(drawTranscript));
    document.getElementById("browser").classList.toggle("side-by-side", shown.length > 1);
  };
  choice.addEventListener("change", draw);
  draw();
  const reader = document.getElementById("reader");
  reader.replaceChildren(drawScene(data.tasks[item.task]), el("label.compare", "Side by side with ", choice), columns);
  reader.scrollTop = 0;
}

function list(wanted) {
  const items = inOrder(data.items.filter((item) => matches(item, wanted)), wanted);
  const box = document.getElementById("list");
  const entries = document.createDocumentFragment();
  for (const item of items) {
    const scores = scoresOf(item, wanted).map(figure).join(" / ");
    const entry = el("button", el("strong", scenarioOf(item)), scores ? el("span.score", scores) : statusTag(item), el("span.quiet", describe(item)));
    entry.addEventListener("click", () => {
      box.querySelector("[aria-current]")?.removeAttribute("aria-current");
      entry.ariaCurrent = "true";
      read(item);
    });
    entries.append(entry);
  }
  box.replaceChildren(entries);
  box.scrollTop = 0;
  document.getElementById("matches").textContent = `${items.length} of ${data.items.length} match.`;
  if (items.length > 0) box.firstChild.click();
  else document.getElementById("reader").replaceChildren(el("p.quiet", "Nothing matches these filters."));
}

function startBrowser(form) {
  const offer = (name, values, any) => {
    const select = form.elements[name];
    select.append(...(any ? [new Option(any, "")] : []), ...values.map((value) => new Option(value, value)));
    select.parentNode.hidden = ["run", "judge"].includes(name) && values.length < 2;
  };
  const key = (item) => [scenarioOf(item), data.tasks[item.task].id, describe(item)].join("\n");
  data.items.sort((a, b) => key(a).localeCompare(key(b)));
  const verdicts = data.items.flatMap((item) => item.verdicts ?? []);
  const dimensions = verdicts.flatMap((verdict) => verdict.seats.flat().map(([dimension]) => dimension));
  offer("run", unique(data.items.map((item) => item.run)), "any");
  offer("policy", sorted(data.items.flatMap((item) => (item.candidates ? [] : item.policies))), "any");
  offer("scenario", sorted(data.items.map(scenarioOf)), "any");
  offer("status", sorted(data.items.map((item) => item.status)), "any");
  offer("judge", unique(verdicts.map((verdict) => verdict.judge)));
  offer("dimension", unique([...dimensions, ...(data.items.some((item) => item.candidates) ? [LOOKAHEAD] : [])]));
  for (const name of ["dimension", "low", "high", "order"]) {
    form.elements[name].parentNode.hidden = form.elements.dimension.length === 0;
  }
  const goal = [...form.elements.dimension.options].find((option) => option.value === "goal");
  if (goal) goal.defaultSelected = true;

  const update = () => list(Object.fromEntries([...form.elements].map(({ name, value }) => [name, value])));
  form.addEventListener("input", update);
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("reset", () => setTimeout(update));
  update();
}

if (data.items.length > 0) startBrowser(document.getElementById("filters"));
