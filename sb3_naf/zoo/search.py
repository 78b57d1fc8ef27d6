"""The Optuna search spaces."""

from collections.abc import Collection
from typing import Any

import optuna

# The trial attribute in which the manager lists the parameters to leave alone.
FIXED = "not_searched"

# A list holds choices, and a tuple the ends of a log-uniform range. Nothing here depends on the rewards' units.
_SHARED: dict[str, Any] = {
    "learning_rate": (1e-4, 5e-3),
    "one_minus_gamma": (0.002, 0.05),
    "tau": (0.002, 0.1),
    "batch_size": [64, 128, 256],
    "n_steps": [1, 3, 5, 10],
    "layer_width": [64, 128, 256],
    "offline_steps": [1_000, 2_000, 5_000, 10_000],
    "demo_fraction": [0.1, 0.25, 0.5, 0.75],
}
_HER: dict[str, Any] = {"n_sampled_goal": [1, 2, 4, 8], "goal_selection_strategy": ["future", "final", "episode"]}
_HARD: dict[str, Any] = {**_SHARED, "exploration_final_eps": [0.01, 0.05, 0.1]}
_SOFT: dict[str, Any] = {**_SHARED, "exploration_final_eps": [0.0, 0.02, 0.1]}
SPACES = {
    "naf": {**_SHARED, "exploration_std": (0.05, 0.8), "td_loss": ["mse", "huber"]},
    "nac": {**_SOFT, "expectile": [0.5, 0.7, 0.8, 0.9], "kl_coef": (0.002, 0.05)},
    "qlearning": {**_HARD, "exploration_fraction": [0.05, 0.1, 0.3]},
    "softqlearning": _SOFT,
    "dqfd": {**_HARD, "margin": (0.1, 5.0), "margin_coef": (0.1, 10.0)},
    "pcl": _SOFT,
    "bc": _HARD,
}


def fixed_parameters(
    settings: dict[str, Any], given: Collection[str], offline_only: bool, box_actions: bool = False
) -> list[str]:
    """
    The parameters that would have no effect, or would undo a choice of the user's.

    :param settings: The constructor's arguments
    :param given: The names passed with ``-params``
    :param offline_only: Whether trials stop after the offline phase
    :param box_actions: Whether the actions are continuous: a uniformly random one is then a jolt that teaches little
    """
    one_sided, weighted = settings.get("one_sided", True), settings.get("importance_clip", 1) is not None
    reasons = [
        (given, given),
        ("gamma" in given, ["one_minus_gamma"]),
        ("policy_kwargs" in settings, ["layer_width"]),
        ("replay_buffer_class" in settings, ["n_steps"]),
        (settings.get("target_update_interval", 1) > 1, ["tau"]),
        (settings.get("action_noise") is not None, ["exploration_std"]),
        (settings.get("demonstrations") is None, ["offline_steps", "demo_fraction", "margin", "margin_coef"]),
        (not (one_sided and (weighted or box_actions)), ["kl_coef"]),
        (box_actions, ["exploration_final_eps"]),
        # On importance-weighted demonstrations, NAC's V tracks the mean.
        (offline_only and one_sided and weighted, ["expectile"]),
        ("replay_buffer_kwargs" in given, settings.get("replay_buffer_kwargs") or ()),
        (offline_only, ["demo_fraction", "exploration_std", "exploration_final_eps", "exploration_fraction", *_HER]),
    ]
    return sorted({name for applies, names in reasons if applies for name in names})


def sample(algo: str, trial: optuna.Trial, n_actions: int, n_envs: int, context: dict[str, Any]) -> dict[str, Any]:
    """One trial's constructor arguments. After ``algo``, the arguments are those that the zoo gives a sampler."""
    space, base = SPACES[algo], {}
    if context["using_her_replay_buffer"]:
        space, base = {**space, **_HER}, {"replay_buffer_kwargs": context["her_kwargs"]}
    fixed = trial.user_attrs.get(FIXED, ())
    for name, values in space.items():
        if name in fixed:
            continue
        if isinstance(values, list):
            trial.suggest_categorical(name, values)
        else:
            trial.suggest_float(name, *values, log=True)
    return nest_her({**base, **convert(trial.params)})


def convert(sampled_params: dict[str, Any]) -> dict[str, Any]:
    """A trial's parameters as settings of the zoo."""
    settings = dict(sampled_params)
    if "one_minus_gamma" in settings:
        settings["gamma"] = 1 - settings.pop("one_minus_gamma")
    if "layer_width" in settings:
        settings["policy_kwargs"] = {"net_arch": [settings.pop("layer_width")] * 2}
    return settings


def nest_her(settings: dict[str, Any]) -> dict[str, Any]:
    """Move HER's parameters in among the replay buffer's other arguments."""
    if her := {name: settings.pop(name) for name in _HER if name in settings}:
        settings["replay_buffer_kwargs"] = {**(settings.get("replay_buffer_kwargs") or {}), **her}
    return settings
