# docs/zoo.md says how far each entry was tuned, and has its scores.

# Not tuned: the defaults, with a budget.
Pendulum-v1:
  n_timesteps: 2000

# Only a long push in one direction reaches the reward, so the noise must be correlated in time.
MountainCarContinuous-v0:
  n_timesteps: 12000
  noise_type: ornstein-uhlenbeck
  noise_std: 1.0
  learning_rate: lin_0.002
  gamma: 0.999
  n_steps: 20
  tau: 0.03
  train_freq: 2

# A starting point: it does not solve the task.
LunarLanderContinuous-v3:
  n_timesteps: 64000
  noise_type: ornstein-uhlenbeck
  noise_std: 0.3
  learning_rate: lin_0.003
  n_steps: 10
  tau: 0.05
  train_freq: 8

# Not tuned: any other environment gets the algorithm's defaults.
default: {}

# Not tuned. The zoo looks Atari games up under this name; a million of their frames would not fit in memory.
atari:
  buffer_size: 10000
