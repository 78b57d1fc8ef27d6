"""What each of the study's experiments runs."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from benchmarks import methods
from benchmarks.methods.method import Learner, Method
from benchmarks.runs import Run
from benchmarks.study import data
from benchmarks.study.data import DRIVING, PIXELS, TORCS, TORCS_PIXELS, TOY, Dataset
from benchmarks.tasks.task import Task
from sb3_naf import NAC, load_demonstrations
from sb3_naf.baselines import BC, PCL, DQfD, QLearning, SoftQLearning
from sb3_naf.envs.torcs import locations
from sb3_naf.envs.toy_minecraft import SHORT_PATH

ALGORITHMS = {kind.__name__: kind for kind in (NAC, DQfD, BC, QLearning, SoftQLearning, PCL)}
SOURCE = (*methods.LEARNING_CODE, *sorted((methods.PACKAGE / "baselines").glob("*.py")))
EXPERIMENTS = (
    *("tuning", "toy", "agent", "drivers", "corrupted", "classic", "references", "sizes", "variants", "pixels"),
    *("person", "torcs", "torcs_pixels"),
)
KEYBOARD = "mountaincar_keyboard.csv"
LOG = "study"
OFFLINE, ONLINE = (1000, 3000, 5000), (250, 500, 1000, 2500, 5000)
THREE = ("NAC", "DQfD", "BC")
CLASSIC = ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3")
LEVELS = (0.3, 0.5, 0.8)
PAPER = {"one_sided": False, "expectile": 0.5, "policy_coef": 1, "importance_clip": None, "imagination": False}
VARIANTS = {
    "default": {},
    "no model": {"imagination": False},
    "no model, no weights": {"imagination": False, "importance_clip": None},
    "paper": PAPER,
}
# Each method tries two lengths of return and two values of the setting that matters most to it.
GRID = {
    "NAC": ((1, 3), "kl_coef", (0.01, 0.02)),
    "DQfD": ((3, 10), "margin_coef", (1.0, 0.1)),
    "BC": ((1, 3), "exploration_final_eps", (0.01, 0.05)),
    "QLearning": ((1, 3), "exploration_final_eps", (0.01, 0.05)),
    "SoftQLearning": ((1, 3), "ent_coef", ("auto", 0.2)),
    "PCL": ((2, 5), "ent_coef", ("auto", 0.2)),
}
# The winners of that grid, where they are not the defaults. They serve on the driving state, which they were chosen on.
TUNED = {
    "QLearning": {"n_steps": 1, "exploration_final_eps": 0.01},
    "SoftQLearning": {"n_steps": 1, "ent_coef": 0.2},
    "PCL": {"n_steps": 2, "ent_coef": 0.2},
}


class SmallCnn(BaseFeaturesExtractor):
    """Two small convolutions on frames shrunk to 28 x 28, so that a CPU can train it."""

    def __init__(self, observation_space):
        super().__init__(observation_space, features_dim=16 * 6 * 6)
        layers = nn.Conv2d(1, 8, 4, stride=2), nn.ReLU(), nn.Conv2d(8, 16, 3, stride=2), nn.ReLU(), nn.Flatten()
        self.layers = nn.Sequential(*layers)

    def forward(self, frames):
        return self.layers(nn.functional.avg_pool2d(frames, 3) - 0.5)


ON_PIXELS = {"policy": "CnnPolicy", "batch_size": 64, "policy_kwargs": {"features_extractor_class": SmallCnn}}


def greedy_path(task, policy, seed):
    env = task.env()
    cells, done = [env.reset()[0]], False
    while not done:
        cell, _, terminated, truncated, _ = env.step(policy.predict(cells[-1], deterministic=True)[0])
        cells.append(cell)
        done = terminated or truncated
    return {"paths": " ".join(f"{x}{y}" for x, y in np.array(cells, int))}


def shortness(episodes):
    return episodes.returns * len(SHORT_PATH) / episodes.lengths


def _lacks_torcs():
    return None if locations.is_set_up() else "`make torcs` sets the game up"


def named(env_id, worst, size, seed=0, source="agent"):
    condition = f"{env_id.split('/')[-1]}, {f'{worst:.0%} worst' if worst else 'clean'}"
    return {condition: Dataset(env_id, source, size, worst, seed)}


@dataclass
class Study:
    """
    Each experiment is a method that returns its runs.

    :param cache: The folder for the agents and their demonstrations
    :param quick: Whether to shrink those
    :param recordings: A user's own demonstrations and held-out episodes, for ``drivers``
    :param public: The folder with a person's recording, for ``person``
    """

    cache: Path = Path("runs/study")
    quick: bool = False
    recordings: tuple | None = None
    public: Path | None = None

    def plan(self):
        return [run for name in EXPERIMENTS for run in getattr(self, name)()]

    def tuning(self):
        """On a seed and demonstrations that no other experiment uses."""
        datasets = named(DRIVING, 0, 50_000, seed=100) | named(DRIVING, 0.5, 50_000, seed=100)
        rows = {
            f"{method}, n_steps={n}, {name}={value}": (method, {"n_steps": n, name: value})
            for method, (lengths, name, values) in GRID.items()
            for n in lengths
            for value in values
        }
        return self._compare("tuning", datasets, rows, [100], (5000,), (5000,))

    def toy(self):
        datasets, online = (
            {"Toy Minecraft": Dataset(TOY, "long path", 1200)},
            (100, 250, 500, 1000, 2500, 5000, 10_000, 15_000, 20_000),
        )
        scoring = {"n_episodes": 1, "outcome": shortness, "extras": greedy_path}
        others = self._compare("toy", datasets, list(ALGORITHMS)[1:], range(5), online=online, **scoring)
        return [*self._compare("toy", datasets, ["NAC"], range(20), online=online, **scoring), *others]

    def agent(self):
        return self._compare("agent", named(DRIVING, 0, 150_000), ALGORITHMS, range(5), online=(*ONLINE, 7500))

    def drivers(self):
        own, held_out = self.recordings or (
            Dataset(DRIVING, "drivers", 150_000),
            Dataset(DRIVING, "drivers", 4500, seed=1),
        )

        def bellman_error(task, learner, seed):
            return {"Bellman errors": float(learner.model.assess(self._load(held_out)).bellman_error)}

        datasets = {"Your recordings" if self.recordings else "Mixed drivers": own}
        return self._compare("drivers", datasets, ALGORITHMS, range(5), online=ONLINE, extras=bellman_error)

    def corrupted(self):
        datasets = {name: d for worst in LEVELS for name, d in named(DRIVING, worst, 150_000).items()}
        return self._compare("corrupted", datasets, ALGORITHMS, range(5), online=ONLINE)

    def classic(self):
        datasets = {name: d for task in CLASSIC for worst in LEVELS for name, d in named(task, worst, 50_000).items()}
        return self._compare("classic", datasets, THREE, range(3), (2500, 5000))

    def references(self):
        def agent(task, env, seed, log):
            learner = Learner(task, env, seed)
            learner.policy = data.agent(self._folder, task.env_id, self._scale)
            return learner

        tasks = [Task(f"references: {name.split('/')[-1]}", "study-references", name, 0) for name in data.AGENTS]
        return [
            Run(task, method, 0, 0)
            for task in tasks
            for method in (Method("Agent", agent), methods.METHODS["Random policy"])
        ]

    def sizes(self):
        datasets = {f"{size:,} transitions": Dataset(DRIVING, "agent", size) for size in (10_000, 150_000, 300_000)}
        return self._compare("sizes", datasets, THREE, range(3))

    def variants(self):
        datasets = named(DRIVING, 0, 150_000) | named(DRIVING, 0.5, 150_000) | named("Acrobot-v1", 0.5, 50_000)
        return self._compare("variants", datasets, {name: ("NAC", s) for name, s in VARIANTS.items()}, range(3))

    def pixels(self):
        datasets = named(PIXELS, 0, 30_000) | named(PIXELS, 0.3, 30_000)
        return self._compare("pixels", datasets, THREE, range(3), online=(500, 1000))

    def person(self):
        def load():
            return load_demonstrations(Path(self.public, KEYBOARD), "MountainCar-v0")

        task = {"env_id": "MountainCar-v0", "needs": (KEYBOARD,), "n_episodes": 100}
        return self._compare("person", {"A person at a keyboard": load}, THREE, range(5), online=(500, 2000), **task)

    def torcs(self):
        datasets = named(TORCS, 0, 50_000, source="racer") | named(TORCS, 0.3, 50_000, source="racer")
        return self._compare("torcs", datasets, THREE, range(5), online=(1000,), n_episodes=10, lacks=_lacks_torcs)

    def torcs_pixels(self):
        datasets = named(TORCS_PIXELS, 0, 15_000, source="racer") | named(TORCS_PIXELS, 0.3, 15_000, source="racer")
        return self._compare("torcs_pixels", datasets, THREE, range(3), (5000,), n_episodes=10, lacks=_lacks_torcs)

    @property
    def _folder(self):
        return self.cache / "quick" if self.quick else self.cache

    @property
    def _scale(self):
        return 0.01 if self.quick else 1.0

    def _load(self, source, *_):
        if callable(source):
            return source()
        if not isinstance(source, Dataset):
            return load_demonstrations(source, DRIVING)
        return (replace(source, size=200) if self.quick else source).load(self._folder, self._scale)

    def _compare(self, experiment, datasets, rows, seeds, offline=OFFLINE, online=(), env_id=DRIVING, **scoring):
        """``rows`` are algorithms' names, or labels that map to a name and its settings."""
        budget, runs = max(online, default=0), []
        common = {"buffer_size": max(budget, 1)}
        common |= {"learning_starts": 2, "batch_size": 8} if self.quick else {}
        for condition, source in datasets.items():
            env_id, logs = getattr(source, "env_id", env_id), {LOG: partial(self._load, source)}
            place = f"{experiment}: {condition}", f"study-{experiment}", env_id, budget
            task = Task(*place, logs=logs, fixed_marks=(0, *online), **scoring)
            for label in rows:
                usual = {DRIVING: TUNED.get(label, {}), PIXELS: ON_PIXELS, TORCS_PIXELS: ON_PIXELS}.get(env_id, {})
                name, settings = (label, usual) if label in ALGORITHMS else rows[label]
                method = methods.ours(label, ALGORITHMS[name], **settings | common)
                method = replace(method, log=LOG, offline=offline, source=SOURCE, ours=name == "NAC")
                runs += [Run(task, method, seed, budget) for seed in seeds]
        return sorted(runs, key=lambda run: run.seed)
