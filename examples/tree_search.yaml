# A tree search. Run it from this folder, after `python -m benchmarks.mock_endpoint &`.
extends: mock
policies:
  tree:
    model: agent
    agent: tree_search:TreeSearch
    max_asks: 16  # 2 + 4 draws, 2 + 4 answers and 4 scores
pairings: [[tree, plain]]
