# Self-critique. Run it from this folder, after `python -m benchmarks.mock_endpoint &`.
extends: mock
policies:
  careful:
    model: agent
    agent: self_critique:SelfCritique
    agent_options: {critic: judge}
    other_models: [judge]
    max_asks: 3  # A draft, a review and a rewrite
pairings: [[careful, plain]]
