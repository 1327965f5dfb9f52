# The bundled tasks against the mock endpoint.
#
# Start the mock endpoint first: python -m benchmarks.mock_endpoint
models:
  agent: {backend: openai, model: agent, base_url: "http://127.0.0.1:18931/v1"}
  judge: {backend: openai, model: judge, base_url: "${models.agent.base_url}"}
policies:
  plain: {model: agent}
judge: {model: judge}
