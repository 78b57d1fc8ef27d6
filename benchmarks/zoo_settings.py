"""
Measures each shipped rl-zoo entry.

    python -m benchmarks.zoo_settings [ENV ...]

Runs that the results file holds for the present settings are skipped. Delete it to measure everything again.
"""

import argparse
import contextlib
import io
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import yaml

from benchmarks import controllers
from benchmarks.harness import evaluate
from sb3_naf import NAC, NAF, record_demonstrations, zoo
from sb3_naf.zoo import train

RESULTS = Path(__file__).parent / "results" / "zoo_settings.json"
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


def main() -> None:
    known = sorted({case["env"] for case in cases()})
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("envs", nargs="*", metavar="ENV", help=f"any of {', '.join(known)}; by default all")
    envs = parser.parse_args().envs or known
    if unknown := set(envs) - set(known):
        parser.error(f"no shipped settings for {', '.join(unknown)}; choose from {', '.join(known)}")
    zoo.register()  # so that no run's time includes importing the zoo
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else []
    for case in (case for case in cases() if case["env"] in envs):
        for seed in SEEDS:
            if not any(result["case"] == case and result["seed"] == seed for result in results):
                results.append({"case": case, "seed": seed, **measure(**case, seed=seed)})
                draft = RESULTS.with_suffix(".tmp")
                draft.write_text("[\n" + ",\n".join(map(json.dumps, results)) + "\n]\n")
                draft.replace(RESULTS)
        runs = [result for result in results if result["case"] == case]
        returns = [run["return"] for run in runs]
        print(
            f"{case['env']}{', demonstrations' * case['demonstrations']}: {returns}, "
            f"mean {np.mean(returns):.0f}, {np.mean([run['cpu_seconds'] for run in runs]):.0f} s a run",
            flush=True,
        )


if __name__ == "__main__":
    main()
