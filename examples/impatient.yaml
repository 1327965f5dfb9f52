# Your own agent. Run it from this folder, after `python -m benchmarks.mock_endpoint &`.
extends: mock
policies:
  impatient: {model: agent, agent: "impatient:Impatient", agent_options: {after: 6}}
pairings: [[impatient, plain]]
