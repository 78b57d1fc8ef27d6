# docs/zoo.md says how far each entry was tuned, and has its scores.
# They serve with or without demonstrations; offline_steps counts only with them.

# Not tuned: the defaults, with a budget.
CartPole-v1:
  n_timesteps: 8000

# Not tuned: a first guess. Some seeds fall short.
Acrobot-v1:
  n_timesteps: 10000
  learning_rate: lin_0.001
  n_steps: 10
  train_freq: 2
  offline_steps: 2000

# Not tuned: any other environment gets the algorithm's defaults.
default: {}

# Not tuned. The zoo looks Atari games up under this name; a million of their frames would not fit in memory.
atari:
  buffer_size: 10000
