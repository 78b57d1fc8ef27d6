# For qlearning, softqlearning, dqfd, pcl and bc. Nothing here is tuned.

default: {}

# The zoo looks Atari games up under this name; a million of their frames would not fit in memory.
atari:
  buffer_size: 10000
