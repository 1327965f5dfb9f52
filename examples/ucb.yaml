# Your own controller. Run it from this folder, after `python -m benchmarks.mock_endpoint &`.
extends: mock
policies:
  ucb:
    model: agent
    controller:
      kind: ucb:Ucb1
      options: {exploration: 0.5}
      evaluator: judge
      strategies: small  # 7 arms. In a seat's 10 steps, UCB1 would never finish trying 13.
pairings: [[ucb, plain], [plain, plain]]
