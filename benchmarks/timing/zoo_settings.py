"""The return and the CPU time of each shipped rl-zoo entry, trained through the launcher."""

import contextlib
import io
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml

from benchmarks import controllers
from benchmarks.harness import evaluate
from sb3_naf import NAC, NAF, record_demonstrations, zoo

SEEDS = (100, 101, 102)
CONTROLLERS = {"CartPole-v1": controllers.cartpole, "Acrobot-v1": controllers.acrobot}
DEMONSTRATED_EPISODES = 10
ALGORITHMS: dict[str, Any] = {"naf": NAF, "nac": NAC}


def cases() -> Iterator[dict[str, Any]]:
    """The arguments of ``measure``, except the seed."""
    for algo in ALGORITHMS:
        for env, settings in yaml.safe_load(Path(zoo.__file__).with_name(f"{algo}.yml").read_text()).items():
            if env in ("default", "atari"):
                continue
            case = {"algo": algo, "env": env, "settings": settings, "demonstrations": False}
            yield case
            if env in CONTROLLERS:
                yield {**case, "demonstrations": True}


def measure(algo: str, env: str, settings: dict[str, Any], demonstrations: bool, seed: int) -> dict[str, float]:
    """Train through the zoo, and score the final model."""
    from sb3_naf.zoo import train

    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "settings.yml")
        config.write_text(yaml.safe_dump({env: settings}))
        flags = ["--algo", algo, "--env", env, "--seed", str(seed), "-f", folder, "-conf", str(config)]
        flags += ["--eval-freq", "-1", "--num-threads", "1", "--device", "cpu", "--verbose", "0"]
        if demonstrations:
            record_demonstrations(CONTROLLERS[env], env, DEMONSTRATED_EPISODES, seed=seed).save(f"{folder}/demos")
            flags += ["-params", f"demonstrations:{folder}/demos"]
        start = time.process_time()
        with contextlib.redirect_stdout(io.StringIO()):
            train.main(flags)
        seconds = time.process_time() - start
        model = ALGORITHMS[algo].load(f"{folder}/{algo}/{env}_1/{env}.zip", device="cpu")
    return {"return": round(evaluate(model, lambda: gym.make(env), 10), 1), "cpu_seconds": round(seconds, 1)}


def zoo_settings(args) -> list[dict[str, Any]]:
    zoo.register()  # so that no run's time includes importing the zoo
    runs = [(case, seed) for case in cases() for seed in SEEDS]
    return [
        {"case": case, "seed": seed, **measure(**case, seed=seed)} for case, seed in runs[: 1 if args.quick else None]
    ]
