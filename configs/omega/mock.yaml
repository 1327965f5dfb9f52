# A corpus of the bundled tasks, against the mock endpoint. Start the mock with --high 0.6, so that
# some attempts pass.
#
# Start the mock endpoint first: python -m benchmarks.mock_endpoint --high 0.6
extends: mock
job: corpus
judge: null
corpus: {expert: agent, rater: judge}
