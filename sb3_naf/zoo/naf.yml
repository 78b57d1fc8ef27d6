# The defaults, with a budget. A search found nothing better.
Pendulum-v1:
  n_timesteps: 2000

MountainCarContinuous-v0:
  n_timesteps: 20000

LunarLanderContinuous-v3:
  n_timesteps: 30000

# One set for locomotion, chosen on HalfCheetah, Hopper and Ant. The defaults suit runs a hundredth as long.
HalfCheetah-v4: &locomotion
  n_timesteps: 100000
  learning_rate: lin_4e-3
  learning_starts: 5000  # with fewer random steps, a cheetah can learn to run on its back
  gradient_steps: 1
  policy_kwargs: "dict(net_arch=[128, 128], activation_fn=nn.SiLU)"
Hopper-v4: *locomotion
Walker2d-v4: *locomotion
Ant-v4: *locomotion

# Not tuned: any other environment gets the algorithm's defaults.
default: {}

# Not tuned. The zoo looks Atari games up under this name; a million of their frames would not fit in memory.
atari:
  buffer_size: 10000
