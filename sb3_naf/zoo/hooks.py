"""Every change that we make to rl-zoo's modules, which have no plugin interface."""

from argparse import Namespace
from functools import partial
from typing import Any

import rl_zoo3.train
from rl_zoo3 import ALGOS
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from stable_baselines3.common.vec_env import VecNormalize

from sb3_naf import NAC, NAF
from sb3_naf.baselines import BC, PCL, DQfD, QLearning, SoftQLearning
from sb3_naf.storage.files import save_pickle
from sb3_naf.zoo import search
from sb3_naf.zoo.manager import Manager
from sb3_naf.zoo.sources import StoreSettings

ALGORITHMS: dict[str, Any] = {
    kind.__name__.lower(): kind for kind in (NAF, NAC, QLearning, SoftQLearning, DQfD, PCL, BC)
}


def install() -> None:
    script: Any = rl_zoo3.train
    if script.StoreDict is StoreSettings:
        return
    ALGOS.update(ALGORITHMS)
    for algo in ALGORITHMS:
        HYPERPARAMS_SAMPLER[algo] = partial(search.sample, algo)
        HYPERPARAMS_CONVERTER[algo] = search.convert
    script.ExperimentManager = partial(_make_manager, script.ExperimentManager)
    script.StoreDict = StoreSettings
    # The zoo saves these statistics over their last checkpoint, and SB3 would empty that file first.
    VecNormalize.save = save_pickle  # type: ignore[method-assign, assignment]


def _make_manager(stock: Any, args: Namespace, algo: str, *more: Any, **kwargs: Any) -> Any:
    return (Manager if algo in ALGORITHMS else stock)(args, algo, *more, **kwargs)
