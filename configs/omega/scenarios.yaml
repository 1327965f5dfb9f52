# 2,000 new training scenarios after SOTOPIA-pi's, cast with its characters, and apart from SOTOPIA's.
# omega/base says which models are the paper's, and how to replace them.
extends: omega/base
job: scenarios
scenarios:
  writer: expert
  count: 2000
  examples: {source: data/dump.rdb, split: train}
  characters: data/dump.rdb
