# Not tuned: any other environment gets the algorithm's defaults.
default: {}

# Not tuned. The zoo looks Atari games up under this name; a million of their frames would not fit in memory.
atari:
  buffer_size: 10000
