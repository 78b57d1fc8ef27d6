"""The benchmark's methods, with their settings."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import sb3_naf
from benchmarks.methods import bayes, cloning, fixed, offline, sb3, svd
from benchmarks.methods.method import Method
from benchmarks.tasks.faults import TANK_RANGE
from sb3_naf import NAC, NAF

PACKAGE = Path(sb3_naf.__file__).parent
# All of the package that can change what is learnt from a given log and environment.
LEARNING_CODE = tuple(
    path
    for path in sorted(PACKAGE.rglob("*.py"))
    if path.relative_to(PACKAGE).parts[0] not in ("baselines", "cli", "demonstrations", "envs", "zoo")
)
PUBLISHED_NETWORK = {
    "net_arch": [200, 200],
    "shared_trunk": True,
    "squash_mean": True,
    "layer_norm": False,
    "normalize_observations": False,
}
PUBLISHED = {"imagination": False, "n_steps": 1, "gradient_steps": 5, "tau": 0.001, "policy_kwargs": PUBLISHED_NETWORK}
DROQ = {
    "gradient_steps": 20,
    "policy_delay": 20,
    "qf_learning_rate": 1e-3,
    "policy_kwargs": {"dropout_rate": 0.01, "layer_norm": True},
}
SMALL_SAC = {"learning_rate": 1e-3, "batch_size": 128, "tau": 0.03, "policy_kwargs": {"net_arch": [64, 64]}}
LONG_RUN = 300_000
ZOO = ("SAC", "TQC", "TD3", "DDPG", "CrossQ")
# The zoo's settings were tuned for long runs, so its peers also run as a user with few steps would set them.
ZOO_VARIANTS = {"": {}, ", short warm-up": {"learning_starts": 100}, ", 10 updates": {"gradient_steps": 10}}


def ours(name, algorithm, **settings):
    return Method(name, partial(sb3.ours, algorithm), settings, source=LEARNING_CODE, ours=True)


def scaling(task):
    """The peers' settings assume readings and rewards of about 1, which our own machines' units do not give."""
    return {"standardise": task.env_id.startswith("benchmarks/")}


def zoo(name, variant="", **changes):
    def settings(task):
        entry = sb3.zoo_entry(name.lower(), task.env_id)
        return {"algorithm": name.lower(), **scaling(task), **entry, **changes}

    return Method(name + variant, sb3.zoo, settings)


def our_zoo(name, variant, **changes):
    return replace(zoo(name, variant, **changes), source=LEARNING_CODE, ours=True)


def clone(name, loss):
    return Method(name, cloning.Cloning, {"loss": loss}, offline=(5000,), max_steps=0)


def d3rlpy(name, updates, **settings):
    return Method(name, offline.D3rlpy, settings, offline=updates, venv=".venv-d3rlpy")


METHODS = {
    method.name: method
    for method in (
        ours("NAF", NAF),
        ours("NAF with reward_fn", NAF, reward_fn=True),
        ours("NAC", NAC),
        ours("NAF, history=4", NAF, history=4),
        ours("NAF, history=4, level limited", NAF, history=4, first_reading=TANK_RANGE),
        ours("NAF, no imagination", NAF, imagination=False),
        ours("Published NAF", NAF, **PUBLISHED),
        ours("NAF, 10 updates", NAF, gradient_steps=10),
        ours("NAC, 10 updates", NAC, gradient_steps=10),
        ours("NAF, no imagination, 10 updates", NAF, imagination=False, gradient_steps=10),
        ours("Published NAF, 10 updates", NAF, **PUBLISHED | {"gradient_steps": 10}),
        Method("Old controller", fixed.Controller, {"which": "old"}),
        Method("Tuned controller", fixed.Controller, {"which": "tuned"}),
        Method("Random policy", fixed.Random, max_steps=0),
        Method("SVD", svd.ResponseMatrix, source=(svd.__file__,)),
        Method("Bayesian optimisation", bayes.BayesianOptimisation, max_steps=100, source=(bayes.__file__,)),
        Method("DroQ", sb3.sbx_sac, lambda task: DROQ | scaling(task), venv=".venv-sbx"),
        Method("Small SBX SAC", sb3.sbx_sac, lambda task: SMALL_SAC | scaling(task), venv=".venv-sbx"),
        *(zoo(name, variant, **changes) for name in ZOO for variant, changes in ZOO_VARIANTS.items()),
        zoo("DQN"),
        our_zoo("NAF", ", zoo settings"),
        # The learning rate falls over the whole run, so this is no continuation of the shorter one.
        our_zoo("NAF", ", zoo settings, long run", n_timesteps=LONG_RUN),
        clone("Mean cloning", "mean"),
        clone("Median cloning", "median"),
        d3rlpy("IQL", (5000, 10_000, 20_000), algorithm="IQL"),
        d3rlpy("TD3+BC", (5000, 10_000, 20_000), algorithm="TD3PlusBC"),
        d3rlpy("Small IQL", (5000,), algorithm="IQL", small=True),
        d3rlpy("Small TD3+BC", (5000,), algorithm="TD3PlusBC", small=True),
        d3rlpy("Small AWAC", (5000,), algorithm="AWAC", small=True),
        Method("Small SAC", sb3.SacOnLog, SMALL_SAC, offline=(5000,)),
    )
}
