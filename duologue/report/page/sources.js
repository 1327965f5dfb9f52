// Where the browser finds transcripts: in this file, or on the server of `duologue browse`.

const LOOKAHEAD = "best candidate";
const TYPING_PAUSE_MS = 250;
const unique = (values) => [...new Set(values)];
const sorted = (values) => unique(values).sort((a, b) => a.localeCompare(b, undefined, { numeric: true }));

/** Puts each item's task in place of its number. Tasks of one `key` are the same. */
function withTasks({ items, tasks }) {
  const keyed = tasks.map((task) => ({ ...task, key: JSON.stringify(task) }));
  return items.map((item) => ({ ...item, task: keyed[item.task] }));
}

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
    (!wanted.scenario || item.task.name === wanted.scenario) &&
    (!wanted.status || item.status === wanted.status) &&
    ((wanted.low === "" && wanted.high === "") || scoresOf(item, wanted).some((score) => low <= score && score <= high)) &&
    (!words || item.id.startsWith(words) || [...item.turns, ...(item.candidates ?? [])].some((move) => move.argument?.toLowerCase().includes(words)))
  );
}

const embedded = {
  items: withTasks(data),

  choices() {
    const key = (item) => [item.task.name, item.task.id, describe(item)].join("\n");
    const items = this.items.sort((a, b) => key(a).localeCompare(key(b)));
    const verdicts = items.flatMap((item) => item.verdicts ?? []);
    const dimensions = verdicts.flatMap((verdict) => verdict.seats.flat().map(([dimension]) => dimension));
    return {
      run: unique(items.map((item) => item.run)),
      policy: sorted(items.flatMap((item) => (item.candidates ? [] : item.policies))),
      scenario: sorted(items.map((item) => item.task.name)),
      status: sorted(items.map((item) => item.status)),
      judge: unique(verdicts.map((verdict) => verdict.judge)),
      dimension: unique([...dimensions, ...(items.some((item) => item.candidates) ? [LOOKAHEAD] : [])]),
    };
  },

  find(wanted) {
    const items = this.items.filter((item) => matches(item, wanted));
    const rank = (item) => Math.min(...scoresOf(item, wanted).map((score) => Number(wanted.order) * score));
    if (wanted.order) items.sort((a, b) => rank(a) - rank(b) || 0);
    const num_unscored = items.filter((item) => scoresOf(item, wanted).length === 0).length;
    return { items, num_matches: items.length, num_unscored, total: this.items.length };
  },

  withId(id) {
    return this.items.filter((item) => item.id === id);
  },

  ofTask() {
    return this.items;
  },
};

const served = {
  numSearches: 0,

  choices: () => data.choices,

  async get(query) {
    const reply = await fetch(`transcripts?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`);
    if (!reply.ok) throw new Error(await reply.text());
    const found = await reply.json();
    return { ...found, items: withTasks(found) };
  },

  /** A search for words reads every transcript, so it waits until the typing pauses. */
  async find(wanted) {
    const turn = ++this.numSearches;
    if (wanted.words) await new Promise((resolve) => setTimeout(resolve, TYPING_PAUSE_MS));
    return turn === this.numSearches ? this.get(wanted) : { items: [] };
  },

  async withId(id) {
    return (await this.get({ id })).items;
  },

  async ofTask(task) {
    return (await this.get({ task: task.id })).items;
  },
};
