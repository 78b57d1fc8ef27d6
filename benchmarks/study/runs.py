"""One run of the study: a method, its demonstrations and a seed, evaluated along both phases."""

from dataclasses import asdict, dataclass, field
from functools import partial

import gymnasium as gym
import numpy as np
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from benchmarks.harness import evaluate
from benchmarks.study.data import PIXELS, TOY, Dataset
from sb3_naf import NAC, load_demonstrations
from sb3_naf.baselines import BC, PCL, DQfD, QLearning, SoftQLearning
from sb3_naf.envs.toy_minecraft import GOAL, SHORT_PATH

METHODS = {kind.__name__: kind for kind in (NAC, DQfD, BC, QLearning, SoftQLearning, PCL)}


class SmallCnn(BaseFeaturesExtractor):
    """Two small convolutions on frames shrunk to 28 x 28, so that a CPU can train it."""

    def __init__(self, observation_space):
        super().__init__(observation_space, features_dim=16 * 6 * 6)
        layers = nn.Conv2d(1, 8, 4, stride=2), nn.ReLU(), nn.Conv2d(8, 16, 3, stride=2), nn.ReLU(), nn.Flatten()
        self.layers = nn.Sequential(*layers)

    def forward(self, frames):
        return self.layers(nn.functional.avg_pool2d(frames, 3) - 0.5)


def greedy_path(model):
    env = gym.make(TOY)
    cells, done = [env.reset()[0]], False
    while not done:
        obs, _, terminated, truncated, _ = env.step(model.predict(cells[-1], deterministic=True)[0])
        cells.append(obs)
        done = terminated or truncated
    return np.array(cells, int).tolist()


@dataclass(frozen=True)
class Run:
    """
    :param condition: The panel or table that the run belongs to
    :param label: Its row there
    :param offline: The numbers of updates after which it is evaluated
    :param online: And the numbers of steps
    :param held_out: Episodes to measure the Bellman error on
    :param recordings: A user's own, in place of ``data`` and ``held_out``
    """

    condition: str
    label: str
    method: str
    data: Dataset
    seed: int
    offline: tuple
    online: tuple = ()
    settings: dict = field(default_factory=dict)
    held_out: Dataset | None = None
    recordings: tuple | None = None
    n_episodes: int = 20

    @property
    def name(self):
        return f"{self.condition}, {self.label}, seed {self.seed}"

    def __call__(self, cache):
        env_id = self.data.env_id
        if self.recordings is None:
            demos, held_out = self.data.load(cache), self.held_out and self.held_out.load(cache)
        else:
            demos, held_out = (load_demonstrations(source, env_id) for source in self.recordings)
        model = self._model(demos)
        result = {**asdict(self), "demonstrator": demos.episode_returns.mean().round(2), "transitions": len(demos)}
        for phase, marks in (("offline", self.offline), ("online", self.online)):
            for length in np.diff(marks, prepend=0).tolist():
                if phase == "offline":
                    model.pretrain(length)
                else:
                    model.learn(length, reset_num_timesteps=False)
                for name, value in self._measure(model, held_out).items():
                    result.setdefault(f"{phase} {name}", []).append(value)
        if model.ep_info_buffer:
            result["return while learning"] = np.mean([episode["r"] for episode in model.ep_info_buffer]).round(2)
        return result

    def _model(self, demos):
        pixels = self.data.env_id == PIXELS
        settings = {"buffer_size": max(self.online, default=1), "stats_window_size": 10**6, **self.settings}
        if pixels:
            settings["policy_kwargs"] = {"features_extractor_class": SmallCnn}
        policy = "CnnPolicy" if pixels else "MlpPolicy"
        return METHODS[self.method](
            policy, self.data.env_id, demonstrations=demos, seed=self.seed, device="cpu", **settings
        )

    def _measure(self, model, held_out):
        if self.data.env_id == TOY:
            path = greedy_path(model)
            score = len(SHORT_PATH) / (len(path) - 1) if tuple(path[-1]) == GOAL else 0.0
            return {"returns": round(score, 2), "paths": " ".join(f"{x}{y}" for x, y in path)}
        measures = {"returns": round(evaluate(model, partial(gym.make, self.data.env_id), self.n_episodes), 1)}
        if held_out is not None:
            measures["Bellman errors"] = round(model.assess(held_out).bellman_error, 3)
        return measures
