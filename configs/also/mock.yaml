# ALSO in both seats of the 70 hard tasks against the mock endpoint, with the real embedder and
# surrogate.
#
# Start the mock endpoint first: python -m benchmarks.mock_endpoint
extends: mock
tasks: {source: sotopia, split: hard}
policies:
  also: {model: agent, controller: {kind: also, evaluator: judge}}
pairings: [[also, also]]
