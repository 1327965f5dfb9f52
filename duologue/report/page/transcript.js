// Draws one episode or lookahead context.

const abbreviations = new Map(data.abbreviations);
const VERBS = new Map([["speak", null], ["leave", "leaves"], ["none", "does nothing"]]);

const nameOf = (item, seat) => item.task.participants[seat].name;
const pairingOf = (item) => item.policies.join(" × ");

function statusTag(item) {
  return el(item.status.includes("failed") ? "span.tag.bad" : "span.tag", item.status);
}

function drawScene(task) {
  const participants = task.participants.map(({ name, goal, bio }, seat) => {
    const facts = Object.entries(bio).map(([field, text]) => [field.replace("_", " "), text]);
    return el(
      `div.goal.seat-${seat}`,
      el("strong.name", name),
      el("p", goal),
      el("details", el("summary", "Profile"), definitions(facts)),
    );
  });
  return el(
    "div.scene",
    el("h3", task.name),
    el("p", task.scenario, " ", task.relationship && el("span.quiet", `Relationship: ${task.relationship}.`)),
    el("div.pair", participants),
  );
}

function drawAside({ label, text, level, details }) {
  const bar = level != null && Object.assign(el("meter"), { value: level });
  const line = [el("span.label", label), " ", text, bar];
  return details ? el("details.aside", el("summary", line), definitions(details)) : el("div.aside", line);
}

function drawMove(item, move) {
  const verb = VERBS.has(move.action_type) ? VERBS.get(move.action_type) : move.action_type;
  const words = move.description ?? move.argument;
  const audience = move.to && (move.to.length > 0 ? `privately to ${move.to.map((seat) => nameOf(item, seat)).join(", ")}` : "in secret");
  const said = el(
    "div.said",
    el("div", el("span.quiet", `${move.turn} `), el("strong.name", nameOf(item, move.seat)), verb && [" ", el("span.tag", verb)], audience && [" ", el("span.tag", audience)]),
    words ? el("p.words", words) : null,
  );
  const beside = [
    move.thought ? el("div.aside.thought", el("span.label", "Thought"), " ", move.thought) : null,
    move.notes ? el("div.aside", el("span.label", "Notes"), " ", move.notes) : null,
    ...(move.asides ?? []).map(drawAside),
  ].filter(Boolean);
  return el(`div.move.seat-${move.seat}`, said, beside.length > 0 && el("div.beside", beside));
}

function drawHeading(item) {
  const seats = item.policies.map((policy, seat) =>
    el(`span.policy.seat-${seat}`, el("strong.name", policy), ` as ${nameOf(item, seat)}`, item.tested_seat === seat && !item.candidates && " (tested)"),
  );
  const facts = item.candidates ? "lookahead context" : `repeat ${item.repeat}, ended by ${item.stop_reason}`;
  return el(
    "div.title",
    el("div", seats),
    el("div.quiet", statusTag(item), ` ${data.num_runs > 1 ? `${item.run}, ` : ""}${facts}`),
    el("code", item.command),
    item.error ? el("p.warning", item.error) : null,
  );
}

function drawScores(item, { judge, seats, error }) {
  const scored = seats.find((scores) => scores.length > 0);
  if (!scored) {
    return error ? el("p.warning", `Judge ${judge} failed: ${error}`) : el("p.quiet", `Judge ${judge} has not scored this.`);
  }
  const headers = scored.map(([dimension]) => Object.assign(el("th.number", abbreviations.get(dimension) ?? dimension), { title: dimension }));
  const rows = seats.map((scores, seat) =>
    el(
      `tr.seat-${seat}`,
      el("td.name", nameOf(item, seat)),
      scored.map(([dimension]) => el("td.number", figure(scores.find(([own]) => own === dimension)?.[1]))),
    ),
  );
  return el("div.scroll", el("table", el("thead", el("tr", el("th", judge), headers)), el("tbody", rows)));
}

function drawReasoning(item, { judge, seats }) {
  return seats.map((scores, seat) => {
    const reasons = scores
      .filter(([, , reasoning]) => reasoning)
      .map(([dimension, score, reasoning]) => [`${abbreviations.get(dimension) ?? dimension} ${figure(score)}`, reasoning]);
    const summary = el("summary", `Reasoning of ${judge} on ${nameOf(item, seat)}`);
    return reasons.length > 0 && el("details.reasoning", summary, definitions(reasons));
  });
}

function drawBranch(item, candidate) {
  const isSearch = candidate.turn != null;
  const place = { turn: candidate.turn ?? (item.turns.at(-1)?.turn ?? -1) + 1, seat: item.tested_seat, thought: candidate.mental_state };
  const rollouts = candidate.rollouts.map((rollout, number) =>
    el(
      "details.rollout",
      el("summary", `Rollout ${number}: target ${figure(rollout.target_score)}`, !isSearch && `, partner ${figure(rollout.partner_score)}`),
      rollout.turns.map((move) => drawMove(item, move)),
      definitions([["Target", rollout.target_reasoning], ["Partner", rollout.partner_reasoning]].filter(([, text]) => text)),
    ),
  );
  return el(
    candidate.kept ? "div.branch.kept" : "div.branch",
    el(
      "h4",
      isSearch ? `Candidate ${candidate.state}` : `State ${candidate.state}, utterance ${candidate.utterance}`,
      `: score ${figure(candidate.score)} `,
      candidate.kept && el("span.tag.good", isSearch ? "played" : "kept"),
      candidate.pruned && el("span.tag", "pruned"),
    ),
    candidate.why && el("p.quiet.why", candidate.why),
    candidate.action_type ? drawMove(item, { ...candidate, ...place }) : null,
    rollouts,
    candidate.error ? el("p.warning", candidate.error) : null,
  );
}

/** Its parts come in one order and number, so that two transcripts line up. */
function drawTranscript(item) {
  const verdicts = item.verdicts ?? [];
  return el(
    "article",
    drawHeading(item),
    el(
      "div.verdicts",
      verdicts.map((verdict) => [drawScores(item, verdict), drawReasoning(item, verdict)]),
      (item.closing ?? []).map(drawAside),
    ),
    el(
      "div.dialogue",
      item.turns.map((move) => drawMove(item, move)),
      (item.candidates ?? []).map((candidate) => drawBranch(item, candidate)),
    ),
  );
}
