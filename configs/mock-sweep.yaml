# Six policies in every pairing on the 450 official tasks: 16,200 episodes against the mock
# endpoint.
#
# Start the mock endpoint first: python -m benchmarks.mock_endpoint
extends: mock
tasks: {source: sotopia}
models:
  agent: &agent {backend: openai, model: agent, base_url: "http://127.0.0.1:18931/v1", max_concurrency: 500}
  other: {<<: *agent, model: other, base_url: "${models.agent.base_url}"}
grid:
  policies.plain.model: [agent, other]
  policies.plain.temperature: [0.3, 0.7, 1]
pairings: all
