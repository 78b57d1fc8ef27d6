"""Writes the current format's folder in ``tests/data/released``: ``python -m tests.write_released``."""

from pathlib import Path

import numpy as np

from sb3_naf import Limits
from sb3_naf.baselines import DQfD
from sb3_naf.storage.migrations import MODEL_FORMAT
from tests.toys import CHOICES, NAC_BOX_CASE, NAC_CASE, NAF_CASE, VECTOR, Case, greedy, observations

RELEASED = Path(__file__).parent / "data" / "released"
STORED = [NAF_CASE, NAC_CASE, NAC_BOX_CASE, Case(DQfD, CHOICES)]


def write(case, folder):
    demos, obs = case.demos(), observations(VECTOR, 30)
    cap = [0.5, 10] if case is NAC_BOX_CASE else None
    settings = {"buffer_size": 50, "learning_rate": 1e-2, "policy_kwargs": {"net_arch": [8]}, "device": "cpu"}
    # From scratch at first, so that NAF has a local model.
    model = case.model(max_deviation=cap, **settings).learn(10)
    model.set_demonstrations(demos)
    model.learn(15, reset_num_timesteps=False)
    model.save(folder / f"{case}.zip")
    model.save_replay_buffer(folder / f"{case}_buffer.pkl")
    model.policy.save(folder / f"{case}_policy.pt")
    priorities = model.replay_buffer.priorities
    np.savez(
        folder / f"{case}_expected.npz",
        observations=obs,
        actions=greedy(model, obs),
        values=model.policy.value(obs),
        other_actions=demos.actions,
        q_values=model.policy.q_value(obs, demos.actions),
        demonstrated_rewards=demos.rewards,
        online_rewards=model.replay_buffer.rewards[:25, 0],
        n_updates=model._n_updates,
        priorities=[] if priorities is None else priorities.errors,
    )


def on_a_machine():
    limits = Limits(max_change=0.3, max_drift=0.5)
    return NAF_CASE.model(history=2, limits=limits, buffer_size=100, policy_kwargs={"net_arch": [8]}, device="cpu")


def episode(model):
    """Greedy actions for fixed readings, which pass through the history and both limits."""
    actions, state = [], None
    for obs in observations(VECTOR, 30):
        action, state = model.predict(obs, state, episode_start=state is None, deterministic=True)
        actions.append(action)
    return np.array(actions)


def write_machine(folder):
    model = on_a_machine().learn(40, journal=folder / "journal")
    model.save(folder / "NAF_on_a_machine.zip")
    rewards, error = model.replay_buffer.rewards[:40, 0], model.learner.planner.machine.error
    np.savez(folder / "NAF_on_a_machine_expected.npz", actions=episode(model), rewards=rewards, model_error=error)


if __name__ == "__main__":
    folder = RELEASED / f"format_{MODEL_FORMAT}"
    folder.mkdir()  # never over an existing one
    for case in STORED:
        write(case, folder)
    write_machine(folder)
