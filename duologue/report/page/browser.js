// Lists the transcripts that match the filters, and shows one, or two of the same task.
// The address after # holds the filters and what is shown, so it can be linked to.

const PREFIX = "#transcripts?";
const form = document.getElementById("filters");
const source = data.choices ? served : embedded;
const keyOf = (item) => (data.num_runs > 1 ? `${item.run}/${item.id}` : item.id);
const defaultOf = (field) => (field.options ? ([...field.options].find((one) => one.defaultSelected) ?? field.options[0])?.value ?? "" : "");
const fields = () => [...form.elements].filter((field) => field.name);
const stateInAddress = () => Object.fromEntries(new URLSearchParams(location.hash.startsWith(PREFIX) ? location.hash.slice(PREFIX.length) : ""));
const addressOf = (state) => PREFIX + new URLSearchParams(Object.entries(state).filter(([, value]) => value));

/** `replaces` is for the next letter of a word, which needs no step of its own in the history. */
function go(state, replaces = false) {
  history[replaces ? "replaceState" : "pushState"](null, "", addressOf(state));
  show();
}

function describe(item) {
  const tested = item.tested_seat == null ? null : `seat ${item.tested_seat} tested`;
  const details = item.candidates ? [item.candidates[0]?.turn == null ? `lookahead at turn ${item.turns.length}` : `search of ${item.policies[item.tested_seat]} at turn ${item.candidates[0].turn}`] : [pairingOf(item), item.repeat > 0 && `repeat ${item.repeat}`, tested, item.attempt];
  return [...details, data.num_runs > 1 && item.run].filter(Boolean).join(", ");
}

/** The same draw comes first, and then the same partner. */
function nearestFirst(item, others) {
  const distance = (other) =>
    4 * (other.repeat !== item.repeat || other.tested_seat !== item.tested_seat) +
    item.policies.reduce((sum, policy, seat) => sum + (seat > 0 ? 3 : 2) * (other.policies[seat] !== policy), 0);
  return others
    .filter((other) => keyOf(other) !== keyOf(item) && other.task.key === item.task.key && !other.candidates === !item.candidates)
    .sort((a, b) => distance(a) - distance(b));
}

const notHere = (key) => el("p.warning", `This page has no transcript ${key}. duologue browse reaches every episode of a run.`);

function drawReader(item, others, beside, state) {
  const choice = el("select", new Option(others.length > 0 ? "nothing" : "no other of this task is here", ""));
  choice.append(...others.map((other) => new Option(describe(other), keyOf(other))));
  Object.assign(choice, { id: "beside", disabled: others.length === 0, value: beside ? keyOf(beside) : "" });
  choice.addEventListener("change", () => go({ ...state, episode: keyOf(item), beside: choice.value }));
  const link = Object.assign(el("a", "Link to this view"), { id: "link", href: addressOf({ ...state, episode: keyOf(item) }) });
  return [
    drawScene(item.task),
    el("div.compare", el("label", "Side by side with ", choice), " ", link),
    Boolean(state.beside) && !beside && notHere(state.beside),
    el("div.columns", [item, beside].filter(Boolean).map(drawTranscript)),
  ];
}

function drawEntry(item, wanted, state) {
  const scores = scoresOf(item, wanted).map(figure).join(" / ");
  const entry = el("button", el("strong", item.task.name), scores ? el("span.score", scores) : statusTag(item), el("span.quiet", describe(item)));
  entry.dataset.key = keyOf(item);
  entry.addEventListener("click", () => go({ ...state, episode: keyOf(item), beside: "" }));
  return entry;
}

function drawCount(found, wanted, state) {
  const skip = Number(state.skip) || 0;
  const count = (number) => number.toLocaleString("en");
  const step = (text, to) => {
    const button = el("button", text);
    button.addEventListener("click", () => go({ ...state, skip: to, episode: "", beside: "" }));
    return [" ", button];
  };
  const isPaged = found.items.length < found.num_matches;
  return [
    `${count(found.num_matches)} of ${count(found.total)} match.`,
    isPaged && found.items.length > 0 && ` These are ${count(skip + 1)} to ${count(skip + found.items.length)}.`,
    skip > 0 && step("Previous", Math.max(0, skip - data.page_size)),
    isPaged && skip + found.items.length < found.num_matches && step("Next", skip + found.items.length),
    Boolean(wanted.order) && found.num_matches > 0 && ` ${aboutOrder(found, wanted)}`,
  ];
}

function aboutOrder(found, wanted) {
  const score = `${wanted.dimension} score${wanted.dimension === LOOKAHEAD ? "" : ` by ${wanted.judge}`}`;
  if (found.num_unscored === found.num_matches) return `None of them has a ${score}, so they are not ordered.`;
  const last = found.num_unscored > 0 ? `Those without a ${score} come last. ` : "";
  if (source === served || data.items.length === data.totals.episodes + data.totals.contexts) return last;
  const hasExtremes = data.extremes.some(([judge, dimension]) => judge === wanted.judge && dimension === wanted.dimension);
  return `${last}This orders only the sample, which ${hasExtremes ? "holds" : "may lack"} each policy's lowest and highest ${score} of the whole run.`;
}

let listed = { query: null };
let numShown = 0;

async function show() {
  const state = stateInAddress();
  for (const field of fields()) {
    const value = state[field.name] ?? defaultOf(field);
    // A link from another report may name what this one lacks. It must then match nothing.
    if (field.options && value && ![...field.options].some((one) => one.value === value)) field.append(new Option(value, value));
    if (field.value !== value) field.value = value;
  }
  const wanted = { ...Object.fromEntries(fields().map(({ name, value }) => [name, value])), skip: state.skip ?? "" };
  const [query, turn] = [JSON.stringify(wanted), ++numShown];
  const [box, reader, count] = ["list", "reader", "matches"].map((id) => document.getElementById(id));
  const fill = (node, ...children) => node.replaceChildren(...el("div", children).childNodes);
  try {
    const found = query === listed.query ? listed.found : await source.find(wanted);
    const byKey = async (key, known) => known.find((one) => keyOf(one) === key) ?? (await source.withId(key.split("/").at(-1))).find((one) => keyOf(one) === key);
    const item = state.episode ? await byKey(state.episode, found.items) : found.items[0];
    const others = item ? nearestFirst(item, await source.ofTask(item.task)) : [];
    const beside = item && state.beside ? await byKey(state.beside, others) : null;
    if (turn !== numShown) return;
    if (query !== listed.query) {
      listed = { query, found };
      box.replaceChildren();
      for (const one of found.items) box.append(drawEntry(one, wanted, state));
      box.scrollTop = 0;
      fill(count, drawCount(found, wanted, state));
    }
    for (const entry of box.children) entry.ariaCurrent = item && entry.dataset.key === keyOf(item) ? "true" : null;
    if (beside && !others.includes(beside)) others.push(beside);
    fill(reader, item ? drawReader(item, others, beside, state) : state.episode ? notHere(state.episode) : el("p.quiet", "Nothing matches these filters."));
    reader.scrollTop = 0;
    document.getElementById("browser").classList.toggle("side-by-side", Boolean(beside));
  } catch (error) {
    listed = { query: null };
    if (turn === numShown) fill(count, el("span.warning", `The search failed: ${error.message}`));
  }
}

async function followAddress() {
  // A link to a section of the page leaves the transcripts as they are.
  if (location.hash && !location.hash.startsWith("#transcripts") && listed.query) return;
  await show();
  if (location.hash.startsWith("#transcripts")) document.getElementById("transcripts").scrollIntoView();
}

function startBrowser() {
  const choices = source.choices();
  for (const [name, values] of Object.entries(choices)) {
    const select = form.elements[name];
    const any = ["judge", "dimension"].includes(name) ? [] : [new Option("any", "")];
    select.append(...any, ...values.map((value) => new Option(value, value, name === "dimension" && value === data.dimension)));
    select.parentNode.hidden = ["run", "judge"].includes(name) && values.length < 2;
  }
  for (const name of ["dimension", "low", "high", "order"]) {
    form.elements[name].parentNode.hidden = choices.dimension.length === 0;
  }
  let typedIn = null;
  form.addEventListener("input", ({ target }) => {
    const changed = fields().filter((field) => field.value !== defaultOf(field));
    go(Object.fromEntries(changed.map(({ name, value }) => [name, value])), target === typedIn);
    typedIn = target.options ? null : target;
  });
  form.addEventListener("focusout", () => (typedIn = null));
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("reset", (event) => {
    event.preventDefault();
    go({});
  });
  addEventListener("popstate", followAddress);
  followAddress();
}

if (form) startBrowser();
