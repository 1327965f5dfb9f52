# Writes 2,000 training scenarios like SOTOPIA-pi's, with its characters, and unlike SOTOPIA's own.
# It has not been run with the paper's models.
extends: omega/base
job: scenarios
scenarios:
  writer: expert
  count: 2000
  examples: {source: data/dump.rdb, split: train}
  characters: data/dump.rdb
