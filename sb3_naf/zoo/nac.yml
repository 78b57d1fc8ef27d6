# They serve with or without demonstrations; offline_steps counts only with them.

# The defaults, with a budget. A search found nothing better.
CartPole-v1:
  n_timesteps: 1000

Acrobot-v1:
  n_timesteps: 10000

# Not tuned: any other environment gets the algorithm's defaults.
default: {}

# Not tuned. The zoo looks Atari games up under this name; a million of their frames would not fit in memory.
atari:
  buffer_size: 10000
