"""Current control of gym-electric-motor's permanent-magnet motor, in d and q coordinates and shares of its limits."""

import gymnasium as gym
import numpy as np

from benchmarks.tasks.machine import register, tracking_error, unbounded
from benchmarks.tasks.scripted import PI, old_logs
from benchmarks.tasks.task import Task, largest, most_of_the_way

OVERCURRENT = -10.0


def simulator(steady):
    import gym_electric_motor as gem
    from gym_electric_motor.physical_system_wrappers import DqToAbcActionProcessor
    from gym_electric_motor.reference_generators import WienerProcessReferenceGenerator

    currents = ["i_sd", "i_sq"]
    still = [WienerProcessReferenceGenerator((1e-9, 1e-9), reference_state=name) for name in currents]
    return gem.make(
        "Cont-CC-PMSM-v0",
        state_filter=currents,
        physical_system_wrappers=[DqToAbcActionProcessor.make("PMSM")],
        reference_generator={"sub_generators": still} if steady else None,
        visualization=(),
    ).unwrapped


class Motor(gym.Env):
    """It shows the two currents and their set points, which wander. Too much current ends the episode."""

    observation_space = unbounded(4)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self):
        self.simulators = {steady: simulator(steady) for steady in (False, True)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.simulator = self.simulators[bool(options and options["steady"])]
        # Without a seed of its own, each episode would draw from the system's entropy.
        parts, _ = self.simulator.reset(seed=int(self.np_random.integers(2**31)))
        return np.hstack(parts, dtype=np.float32), {}

    def step(self, action):
        parts, reward, terminated, *_ = self.simulator.step(np.asarray(action, float))
        return np.hstack(parts, dtype=np.float32), float(reward), bool(terminated), False, {}


def reward(observations, actions, next_observations, terminated):
    return np.where(terminated, OVERCURRENT, -tracking_error(observations, next_observations, 2) / 2)


def controllers(env):
    """The old one is slow, and leaves the coupling of the currents to its integrals."""
    return PI(env.action_space, 1.5, 0.03, lambda _: 0.0), PI(
        env.action_space, (10.5, 32), (0.57, 0.11), holding_voltages
    )


def holding_voltages(currents):
    """At the simulator's fixed speed, from the motor's resistance, inductances and flux."""
    return (400 * currents @ np.array([[0.018, 300 * 0.37e-3], [-300 * 1.2e-3, 0.018]]) + [0, 300 * 0.066]) / 150


MOTOR = Task(
    "Motor",
    "plants",
    register(Motor, 100),
    budget=3000,
    goal=most_of_the_way,
    n_episodes=10,
    reward_fn=reward,
    controllers=controllers,
    logs=old_logs(10, noise=0.1),
    stray=largest(2),
    source=__file__,
)
