# The pipeline, with the adapter chosen from 24 settings by simulated conversation.
# toma/base says which models are the paper's, and how to replace them.
extends: toma/pipeline
train:
  grid: {learning_rate: [5e-5, 1e-4], rank: [8, 16, 32, 64], alpha: [32, 64, 128]}
