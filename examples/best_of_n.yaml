# Best-of-n. Run it from this folder, after `python -m benchmarks.mock_endpoint &`.
extends: mock
policies:
  best_of_4:
    model: agent
    agent: best_of_n:BestOfN
    max_asks: 12  # 4 draws, 4 answers and 4 scores
pairings: [[best_of_4, plain]]
