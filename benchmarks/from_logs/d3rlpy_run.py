"""One run of a d3rlpy algorithm. d3rlpy pins Gymnasium, so this runs in an environment of its own."""

import json
import sys
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import d3rlpy
import gymnasium as gym
import numpy as np
import torch as th
from d3rlpy import algos, dataset, preprocessing, torch_utility

from benchmarks.from_logs.timeline import Timeline

CONFIGS = {"IQL": algos.IQLConfig, "AWAC": algos.AWACConfig, "TD3+BC": algos.TD3PlusBCConfig}


def build(method, env, log):
    """With NAC's network sizes, batch, rates and standardised units. The rest is d3rlpy's default."""
    encoder = d3rlpy.models.VectorEncoderFactory([64, 64])
    shared = {
        "batch_size": 128,
        "observation_scaler": preprocessing.StandardObservationScaler(),
        "action_scaler": preprocessing.MinMaxActionScaler(env.action_space.low, env.action_space.high),
    }
    parts = ("actor", "critic", "value") if method == "IQL" else ("actor", "critic")
    return CONFIGS[method](
        actor_learning_rate=1e-3,
        critic_learning_rate=1e-3,
        tau=0.03,
        reward_scaler=preprocessing.MultiplyRewardScaler(float(np.mean(log["rewards"] ** 2) ** -0.5)),
        **{f"{part}_encoder_factory": encoder for part in parts},
        **shared,
    ).create("cpu")  # its default, "cpu:0", is another device to the compiler


class CachedPicker(dataset.BasicTransitionPicker):
    """Builds each transition once. No episode is ever dropped here, so their ids stay unique."""

    def __init__(self):
        self.transitions = {}

    def __call__(self, episode, index):
        if (key := (id(episode), index)) not in self.transitions:
            self.transitions[key] = super().__call__(episode, index)
        return self.transitions[key]


def speed_up(impl):
    """The same updates in half the time. No network here has a training mode."""
    torch_utility.Modules.set_train = torch_utility.Modules.set_eval = lambda self: None
    for name in ("compute_target", "compute_critic_loss", "compute_actor_loss"):
        setattr(impl, name, th.compile(getattr(impl, name), dynamic=False, options={"cpp_wrapper": True}))
    for optimizer in (impl.modules.actor_optim, impl.modules.critic_optim):
        optimizer.optim.param_groups[0]["fused"] = True


def run(folder, method, env_id, seed, offline, online, n_episodes, compiled):
    th.set_num_threads(1)
    d3rlpy.seed(seed)
    env, log = gym.make(env_id), dict(np.load(folder / "log.npz"))
    d3rlpy.envs.seed_env(env, seed)
    picker = CachedPicker() if compiled else None
    logged = dataset.MDPDataset(**log, transition_picker=picker, action_space=d3rlpy.ActionSpace.CONTINUOUS)
    timeline, algorithm = Timeline(env_id, n_episodes), build(method, env, log)
    greedy = SimpleNamespace(predict=lambda obs, deterministic: (algorithm.predict(obs), None))
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    if compiled:
        algorithm.build_with_dataset(logged)
        speed_up(algorithm.impl)
    algorithm.fit(logged, offline, offline, **quiet)
    timeline.mark(greedy)
    own = dataset.create_fifo_replay_buffer(online[-1], env=env, transition_picker=picker)
    algorithm.fit_online(
        env,
        dataset.MixedReplayBuffer(own, logged, secondary_mix_ratio=0.5),
        algos.NormalNoise() if method == "TD3+BC" else None,
        n_steps=online[-1],
        n_steps_per_epoch=online[-1],
        update_start_step=100,
        callback=lambda _, epoch, step: step in online and timeline.mark(greedy),
        **quiet,
    )
    return {**timeline.result, "versions": {name: version(name) for name in ("d3rlpy", "gymnasium")}}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / "result.json").write_text(json.dumps(run(folder, **json.loads(sys.argv[2]))))
