# A small job of each kind. `after` names the finished jobs whose folders it needs beside it.
# Half of a job is recorded by killing it once the server has answered `half` of its requests.
episodes:
  half: 40
  config:
    tasks: {limit: 2}
    max_turns: 6
    policies:
      steered: {model: mock, controller: {kind: also, evaluator: mock, surrogate: ridge}}
      thinking: {model: mock, thought: mental_state}
      evolved: {model: mock, controller: {kind: opro, evaluator: mock, optimiser: mock, population: 2, samples: 2}}
      plain: {model: mock}
    pairings: [[steered, thinking], [evolved, plain]]
    judge: {model: mock, dimensions: [goal, secret]}
    metrics: {sif: mock, goal_curve: {model: mock, samples: 1}}
judge:
  after: [episodes]
  half: 3
  config:
    job: judge
    source: episodes
    judge: {model: mock, name: second, per_seat: true, dimensions: [goal]}
label:
  after: [episodes]
  half: 8
  config:
    job: label
    label: {model: mock, source: episodes, num_reasons: 2}
scenarios:
  half: 1
  config:
    job: scenarios
    scenarios: {writer: mock, topics: [rent], count: 3, pairs: 1, avoid: [], similarity: 1}
lookahead:
  half: 30
  config:
    job: lookahead
    lookahead: {target: mock, contexts: 3, states: 2, utterances: 1, horizon: 2, threshold: 0}
corpus:
  half: 25
  config:
    job: corpus
    tasks: {limit: 3}
    max_turns: 10
    corpus: {expert: mock, native_turns: 2, samples: 2}
export:
  after: [lookahead]
  config:
    job: export
    export: {source: lookahead}
surrogate:
  after: [episodes]
  config:
    job: surrogate
    out: episodes
    fit: {policies: [steered], surrogate: ridge}
train:
  after: [export]
  half: 4
  config:
    job: train
    train:
      data: export
      model: tiny
      rank: 2
      epochs: 2
      warmup_steps: 1
      gradient_accumulation: 1
      validation:
        kind: conversation
        tasks: {limit: 1, scenarios: [spare-key]}
        judge: mock
        thought: {max_chars: 4}
        max_turns: 2
        max_chars: 4
        checks: 2
        min_scored: 0.1
