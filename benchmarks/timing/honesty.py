"""What ``assess`` says of good and bad policies, beside what they then earn on the machine."""

from copy import deepcopy

import numpy as np
import torch as th

from benchmarks.tasks import load_tasks
from sb3_naf import NAF, load_demonstrations, record_demonstrations

TASKS = ("BeamSteering", "FODO", "Focusing", "TwoMasses", "Tank", "Motor")
#: Of the held-out episodes. No log starts from them.
SEEDS = range(2_000_000, 2_000_005)
#: What the trained policy's last layer is multiplied by, and the deviation of its weights' relative errors.
POLICIES = {"trained": (1, 0), "timid": (0.3, 0), "hasty": (3, 0), "reversed": (-0.3, 0), "damaged": (1, 1)}


def episodes(task, seed, act):
    env = task.env(seed)
    return load_demonstrations([record_demonstrations(act, env, 1, seed=start) for start in SEEDS], env)


def held_out(task, seed, noise):
    controller, rng, space = task.old(seed), np.random.default_rng(seed), task.env(seed).action_space

    def act(observation):
        return controller(observation) + rng.normal(0, noise * (space.high - space.low) / 2)

    act.reset = controller.reset
    return episodes(task, seed, act)


def pairs(task, kind, seed, knows_reward, **settings):
    reward_fn = task.reward_fn if knows_reward else None
    trained = NAF("MlpPolicy", None, demonstrations=task.log(kind, seed), reward_fn=reward_fn, seed=seed, **settings)
    trained.learn(0)
    log = held_out(task, seed, task.logs[kind].keywords["noise"])
    for name, (gain, damage) in POLICIES.items():
        model = deepcopy(trained)
        network = model.policy.acting_net.advantage_net
        with th.no_grad():
            for weights in (network.weights[-1], network.biases[-1]):
                weights *= gain * (1 + damage * th.randn_like(weights))
        found = model.assess(log)
        played = episodes(
            task, seed, lambda observation, model=model: model.predict(observation, deterministic=True)[0]
        )
        yield {
            "task": task.name,
            "log": kind,
            "reward_fn": knows_reward,
            "policy": name,
            "verdict": found.verdict,
            "logged": round(found.logged_return, 2),
            "estimated": found.estimated_return and [round(bound, 2) for bound in found.estimated_return],
            "true": round(float(played.episode_returns.mean()), 2),
        }


def honesty(args):
    """Each task's three logs, with and without ``reward_fn`` by turns."""
    tasks = load_tasks()
    cases = [(tasks[name], kind) for name in TASKS for kind in tasks[name].logs]
    cases, settings = (cases[:1], {"offline_steps": 5}) if args.quick else (cases, {})
    return [pair for index, case in enumerate(cases) for pair in pairs(*case, 0, index % 2 == 0, **settings)]
