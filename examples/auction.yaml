# An auction for four. Run it from this folder, after `python -m benchmarks.mock_endpoint &`.
extends: mock
environment: {kind: "auction:Auction", options: {lots: 2}}
tasks: {limit: 20}
policies:
  ahead: {model: agent, search: {samples: 3, horizon: 1}}
pairings: {against: plain, tested: [plain, ahead]}
judge: null
