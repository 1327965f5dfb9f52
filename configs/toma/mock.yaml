# A lookahead of 1,000 contexts from the bundled tasks, against the mock endpoint.
#
# Start the mock endpoint first: python -m benchmarks.mock_endpoint
extends: mock
job: lookahead
lookahead: {target: agent, partner: agent, contexts: 1000}
