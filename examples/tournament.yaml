# Against `python -m benchmarks.mock_endpoint`, from the root of a checkout.
extends: mock
job: examples.tournament:Tournament
tasks: {limit: 4}
max_turns: 6
policies:
  plain: {model: agent}
  planner: {model: agent, thought: plan}
tournament: {rounds: 3}
