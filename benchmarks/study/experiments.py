"""What each experiment runs."""

from dataclasses import replace

from benchmarks.study.data import DRIVING, PIXELS, TOY, Dataset
from benchmarks.study.runs import METHODS, Run

OFFLINE, ONLINE = (1000, 3000, 5000), (500, 1000, 2500, 5000)
THREE = ("NAC", "DQfD", "BC")
CLASSIC = ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3")
LEVELS = (0.3, 0.5, 0.8)
PAPER = {"one_sided": False, "expectile": 0.5, "policy_coef": 1, "importance_clip": None}
VARIANTS = {
    "default": {},
    "no KL term": {"kl_coef": 0},
    "no importance weights": {"importance_clip": None},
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


def _settings(method, env_id):
    return {DRIVING: TUNED.get(method, {}), PIXELS: {"batch_size": 64}}.get(env_id, {})


def _compare(datasets, methods, n_seeds, offline=OFFLINE, online=(), **more):
    return [
        Run(
            condition,
            method,
            method,
            data,
            seed,
            offline,
            online,
            _settings(method, data.env_id),
            **more,
        )
        for seed in range(n_seeds)
        for condition, data in datasets.items()
        for method in methods
    ]


def _named(env_id, worst, size, seed=0):
    condition = f"{env_id.split('/')[-1]}, {f'{worst:.0%} worst' if worst else 'clean'}"
    return {condition: Dataset(env_id, "agent", size, worst, seed)}


def tuning():
    """On a seed and demonstrations that no other experiment uses."""
    datasets = _named(DRIVING, 0, 50_000, seed=100) | _named(DRIVING, 0.5, 50_000, seed=100)
    return [
        Run(condition, f"{method}, n_steps={n}, {name}={value}", method, data, 100, (5000,), (5000,), settings)
        for method, (lengths, name, values) in GRID.items()
        for n in lengths
        for value in values
        for settings in [{"n_steps": n, name: value}]
        for condition, data in datasets.items()
    ]


def toy():
    online = (2500, 5000, 10_000, 15_000, 20_000)
    return _compare({"Toy Minecraft": Dataset(TOY, "long path", 1200)}, METHODS, 5, online=online)


def agent():
    return _compare(_named(DRIVING, 0, 150_000), METHODS, 5, online=(*ONLINE, 7500))


def drivers():
    held_out = Dataset(DRIVING, "drivers", 4500, seed=1)
    return _compare(
        {"Mixed drivers": Dataset(DRIVING, "drivers", 150_000)}, METHODS, 5, online=ONLINE, held_out=held_out
    )


def corrupted():
    return [run for worst in LEVELS for run in _compare(_named(DRIVING, worst, 150_000), METHODS, 5, online=ONLINE)]


def classic():
    return [
        run
        for task in CLASSIC
        for worst in LEVELS
        for run in _compare(_named(task, worst, 50_000), THREE, 3, (2500, 5000))
    ]


def sizes():
    datasets = {f"{size:,} transitions": Dataset(DRIVING, "agent", size) for size in (10_000, 150_000, 300_000)}
    return _compare(datasets, THREE, 3)


def variants():
    datasets = _named(DRIVING, 0, 150_000) | _named(DRIVING, 0.5, 150_000) | _named("Acrobot-v1", 0.5, 50_000)
    runs = _compare(datasets, ["NAC"], 3)
    return [replace(run, label=label, settings=settings) for label, settings in VARIANTS.items() for run in runs]


def pixels():
    return _compare(_named(PIXELS, 0, 30_000) | _named(PIXELS, 0.3, 30_000), THREE, 3, online=(500, 1000))


EXPERIMENTS = {f.__name__: f for f in (tuning, toy, agent, drivers, corrupted, classic, sizes, variants, pixels)}


def shrunk(runs):
    """The quick mode: one seed of the first condition, and a few updates."""
    return [
        replace(
            run,
            data=replace(run.data, size=200),
            held_out=run.held_out and replace(run.held_out, size=30),
            offline=(2, 4),
            online=(5, 10) if run.online else (),
            settings={**run.settings, "learning_starts": 2, "batch_size": 8},
            n_episodes=1,
        )
        for run in runs
        if (run.seed, run.condition) == (runs[0].seed, runs[0].condition)
    ]
