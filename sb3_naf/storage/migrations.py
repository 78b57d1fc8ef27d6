"""
The format numbers of stored files, and the one chain that brings a file of any release up to date.

A model's number is ``format`` in the zip's ``data``, a replay buffer's is ``format`` in its pickled state, and a
journal's is ``format`` in ``journal.json``. A model of an earlier format loads with the settings that it had, and gives
the same greedy actions and values. Further training uses the current objective.

- Up to format 7, a NAF's local model is linear in the action. It gains the other part, which starts at 0.
- Up to format 5, a NAC with discrete actions has no model of the machine. Pass ``imagination=True`` to give it one.
- Up to format 4, a model lacks the statistics of ``VecNormalize``, so it refuses a wrapper that has seen no data.
- Up to format 2, a NAF has no local model, and trains on without imagination.
- Format 1 acts with its trained network and not the average, and ``ent_coef="auto"`` stays 0.1 of the rewards' scale.
  It does not record whether it trained under ``VecNormalize``. Such a NAF with demonstrations explores with today's
  default, and such a NAC cannot be given ``importance_clip``: open it with ``load``, not ``set_parameters``.
"""

import importlib
import sys
from typing import Any

import torch as th
from gymnasium import spaces

MODEL_FORMAT = 8
BUFFER_FORMAT = 2
JOURNAL_FORMAT = 1

_BEND = "local_model.bend."

# Pickles name classes by import path, and SB3's own load() unpickles them with no hook for us.
_MOVED_MODULES = {
    "sb3_naf.common": "sb3_naf.replay",
    "sb3_naf.common.buffers": "sb3_naf.replay.buffer",
    "sb3_naf.common.demo_store": "sb3_naf.replay.demo_store",
    "sb3_naf.common.priorities": "sb3_naf.replay.priorities",
    "sb3_naf.common.heads": "sb3_naf.networks.heads",
    "sb3_naf.common.networks": "sb3_naf.networks.q_networks",
    "sb3_naf.common.policies": "sb3_naf.networks.policies",
}


def register_moved_modules() -> None:
    sys.modules.update({old: importlib.import_module(new) for old, new in _MOVED_MODULES.items()})


def check_format(kind: str, found: int, newest: int) -> None:
    if found > newest:
        raise ValueError(f"This {kind} has format {found}, and this sb3-naf reads up to {newest}. Upgrade sb3-naf.")


def migrate_model(data: dict[str, Any], settings: Any) -> None:
    """
    Bring a model's attributes up to date in place, so that it acts as it did.

    :param settings: The names of its algorithm's settings
    """
    check_format("model", data["format"], MODEL_FORMAT)
    for step in _MODEL_STEPS[data["format"] - 1 :]:
        step(data)
    data["format"] = MODEL_FORMAT
    data["chosen_settings"] = [name for name in data["chosen_settings"] if name in settings]


def migrated_weights(weights: dict[str, Any], own: dict[str, th.Tensor]) -> dict[str, Any]:
    """A state dict, which has no format number, with what the networks have gained since, given their ``own``."""
    scales = {name: scale for name, scale in weights.items() if name.endswith("reward_scale")}
    gained = {name.replace("reward_scale", "value_offset"): 0 * scale for name, scale in scales.items()}
    if lacking := _lacking_bend(weights, own):
        output = max(name[-1] for name in lacking)  # the last layer's number
        gained |= {name: own[name] * (name[-1] != output) for name in lacking}
    return gained | dict(weights)


def migrated_parameters(parameters: dict[str, Any], own: dict[str, th.Tensor]) -> dict[str, Any]:
    """Those of ``get_parameters``, with a place in the optimiser for each tensor that the policy will so gain."""
    lacking, optimizer = _lacking_bend(parameters.get("policy", {}), own), parameters.get("policy.optimizer")
    if not (lacking and optimizer):
        return parameters
    first, *others = groups = optimizer["param_groups"]
    n_held = sum(len(group["params"]) for group in groups)
    first = first | {"params": [*first["params"], *range(n_held, n_held + len(lacking))]}
    return parameters | {"policy.optimizer": optimizer | {"param_groups": [first, *others]}}


def _lacking_bend(weights: dict[str, Any], own: dict[str, th.Tensor]) -> list[str]:
    is_linear = "local_model.change_scale" in weights and not any(name.startswith(_BEND) for name in weights)
    return [name for name in own if is_linear and name.startswith(_BEND)]


def migrated_machine(saved: dict[str, th.Tensor], blank: dict[str, th.Tensor]) -> dict[str, th.Tensor]:
    """The same for a model of the machine, given an unfitted one's. Products of readings got no weight in the ends."""
    if "ending" not in saved:
        return saved
    ending = th.cat((saved["ending"], blank["ending"][len(saved["ending"]) :]))
    return {name: blank[name] for name in ("end_rate", "unexplained", "prize_table")} | saved | {"ending": ending}


def _from_1(data: dict[str, Any]) -> None:
    data.update(_acts_with_average=False, _auto_temperature=0.1)


def _from_2(data: dict[str, Any]) -> None:
    data["_has_model"] = False


def _from_3(data: dict[str, Any]) -> None:
    data["_steps_seen"] = max(data["num_timesteps"], data.get("_most_transitions", 0))
    data["_ends_seen"] = data["_episode_num"]


_SETTINGS_OF_4 = (
    "learning_rate buffer_size learning_starts batch_size tau gamma train_freq gradient_steps n_steps max_deviation "
    "target_update_interval max_grad_norm offline_steps demo_fraction prioritized_replay priority_alpha priority_beta "
    "demo_bonus compile ent_coef exploration_final_eps exploration_initial_eps exploration_fraction kl_coef one_sided "
    "expectile policy_coef imagination exploration_std exploration_correlation td_loss margin margin_coef weight_decay "
    "auto_temperature estimates_behaviour acts_with_average usual_tau"
)


def _from_4(data: dict[str, Any]) -> None:
    """Flags become the state of the parts that use them, and a list says which settings were the user's."""
    for name in ("auto_temperature", "estimates_behaviour", "acts_with_average"):
        data[name] = data.pop(f"_{name}", None)
    if not data.pop("_has_model", False):
        data["imagination"] = False
    if "td_loss" in data:  # a NAF, whose model decided this
        data["acts_with_average"] = None
    if data.pop("_tau_is_default"):
        data["usual_tau"] = data["tau"] if data["target_update_interval"] == 1 else None
        data["tau"] = None
    chosen = [name for name in _SETTINGS_OF_4.split() if data.get(name) is not None]
    if data.get("exploration_initial_eps") == "auto":
        chosen.remove("exploration_initial_eps")
    elif "exploration_initial_eps" not in chosen:
        chosen.append("exploration_initial_eps")
    data.update(chosen_settings=[*chosen, "importance_clip", "usual_history"], usual_history=0, history=0)

    uses, dropped = data.pop("_uses_demonstrations"), data.pop("_dropped_demonstrations")
    data["uses_demonstrations"] = uses if uses or dropped else None
    n_updates = data.pop("_n_updates")
    data["state"] = {
        "progress": {
            "n_updates": n_updates,
            "n_steps": data.pop("_steps_seen", 0),
            "n_episodes": data.pop("_ends_seen", 0),
            "most_transitions": data.pop("_most_transitions", 0),
            "demonstrated": data.pop("_had_demonstrations", uses) and n_updates > 0,
        },
        "offline": {name: data.pop(f"_offline_{name}") for name in ("total", "done", "scheduled")},
        "normalization": {
            "wrapped": data.pop("_had_normalizer", None),
            "rewards": data.pop("_had_normalized_rewards", None),
            "has_seen_demonstrations": not data.pop("_new_to_normalizer"),
        },
        "noise": {"last": data.pop("_noise", None)},
    }
    for name in ("_is_offline", "_had_no_env", "exploration_rate"):
        data.pop(name, None)


def _from_5(data: dict[str, Any]) -> None:
    """A NAC had one-step returns by default, and no model of the machine unless its actions were a ``Box``."""
    if "kl_coef" in data:
        data["usual_n_steps"] = 1
        data["chosen_settings"].append("usual_n_steps")
        if not isinstance(data["action_space"], spaces.Box):
            data["imagination"] = False
            data["chosen_settings"].append("imagination")


def _from_6(data: dict[str, Any]) -> None:
    """Only the model of the machine has changed, which a journal holds too: see ``migrated_machine``."""


def _from_7(data: dict[str, Any]) -> None:
    """Only the local model has changed: see ``migrated_weights`` and ``migrated_parameters``."""


_MODEL_STEPS = [_from_1, _from_2, _from_3, _from_4, _from_5, _from_6, _from_7]
