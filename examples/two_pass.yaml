# Your own judge. Run it from this folder, after `python -m benchmarks.mock_endpoint &`.
extends: mock
judge:
  - {model: judge}
  - {model: judge, kind: "two_pass:TwoPass", max_asks: 2}
