# The pipeline, with the adapter chosen from 24 settings by simulated conversation.
# It has not been run with the paper's models.
extends: toma/pipeline
train:
  grid: {learning_rate: [5e-5, 1e-4], rank: [8, 16, 32, 64], alpha: [32, 64, 128]}
