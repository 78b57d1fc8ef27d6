"""Whether rl-zoo's own search finds settings that beat the defaults, on the short tasks that have a shipped entry."""

import contextlib
import io
import tempfile
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks.harness import evaluate

# No row of the benchmark has these seeds.
SEEDS = (100, 101, 102)
N_EPISODES = 10
# A search that was stopped goes on from here.
STORAGE = Path("runs/search")


class Search(NamedTuple):
    """``n_steps`` is about what the defaults need, so that settings can still differ. ``held`` are not searched."""

    algo: str
    env: str
    n_steps: int
    n_trials: int = 6
    held: tuple = ()


# The networks that served for locomotion.
LONG = (
    "learning_starts:1000",
    "gradient_steps:1",
    "batch_size:128",
    'policy_kwargs:"dict(net_arch=[128,128],activation_fn=nn.SiLU)"',
)
SEARCHES = (
    Search("naf", "Pendulum-v1", 300),
    Search("naf", "MountainCarContinuous-v0", 2400),
    Search("naf", "LunarLanderContinuous-v3", 12_000, 10, LONG),
    Search("nac", "CartPole-v1", 600),
    Search("nac", "Acrobot-v1", 3000),
)


def train(search, folder, *flags):
    """``sb3-naf train``, from the defaults and not from the shipped entry."""
    from sb3_naf.zoo.train import main

    config = Path(folder, "defaults.yml")
    config.write_text("default: {}")
    common = "--algo", search.algo, "--env", search.env, "-n", search.n_steps, "-f", folder, "-conf", config
    with contextlib.redirect_stdout(io.StringIO()):
        main([str(flag) for flag in (*common, "--num-threads", 1, "--device", "cpu", *flags)])


def score(search, seed, *flags):
    from sb3_naf.zoo.hooks import ALGORITHMS

    with tempfile.TemporaryDirectory() as folder:
        train(search, folder, "--seed", seed, "--eval-freq", -1, *flags)
        (path,) = Path(folder).rglob(f"{search.env}.zip")
        model = ALGORITHMS[search.algo].load(path, device="cpu")
    return round(evaluate(model, lambda: gym.make(search.env), N_EPISODES), 1)


def measure(search, storage, seeds):
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    path = str(Path(storage, f"{search.env}.log"))
    study = ["--storage", path, "--study-name", "s", *(("-params", *search.held) if search.held else ())]
    with tempfile.TemporaryDirectory() as folder:
        how = "--max-total-trials", search.n_trials, "--n-startup-trials", 4, "--n-evaluations", 3
        train(search, folder, "--optimize", "--no-optim-plots", "--eval-episodes", N_EPISODES, *how, *study)
    best = optuna.load_study(study_name="s", storage=JournalStorage(JournalFileBackend(path))).best_trial
    defaults = [score(search, seed) for seed in seeds]
    # The best of several trials is partly luck, so only fresh seeds can show that it beats the defaults.
    retried = seeds if best.value > np.mean(defaults) else ()
    again = [score(search, seed, "--trial-id", best.number, *study) for seed in retried]
    return search._asdict() | {"best": round(best.value, 1), "found": best.params, "defaults": defaults, "again": again}


def zoo_search(args):
    if args.quick:
        with tempfile.TemporaryDirectory() as storage:
            return [measure(SEARCHES[0]._replace(n_steps=3, n_trials=1), storage, SEEDS[:1])]
    return [measure(search, STORAGE, SEEDS) for search in SEARCHES]
