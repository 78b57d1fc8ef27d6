"""
Results on disk: a file for each kind of task, and a line for each run.

A line is written once, with the commit and the versions that measured it, and is never edited.
"""

import json
import platform
import subprocess
import sys
from configparser import ConfigParser
from datetime import datetime, timezone
from functools import cache
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "results"
# Each is recorded if the process has imported it.
LIBRARIES = {
    **{name: name for name in ("torch", "numpy", "gymnasium", "mujoco", "d3rlpy", "jax", "imitation", "rl_zoo3")},
    **{name: name.replace("_", "-") for name in ("stable_baselines3", "sb3_contrib", "gym_electric_motor")},
    "sbx": "sbx-rl",
    "cheetah": "cheetah-accelerator",
    "bayes_opt": "bayesian-optimization",
}


@cache
def commit():
    """A ``+`` marks code that was not committed."""

    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True).stdout.strip()

    changes = git("status", "--porcelain", "--", "sb3_naf", "benchmarks", ":!benchmarks/results")
    return (git("rev-parse", "--short=7", "HEAD") or "unknown") + "+" * bool(changes)


def stamp():
    setup = ConfigParser()
    setup.read(ROOT / "setup.cfg")
    versions = {name: version(name) for module, name in LIBRARIES.items() if module in sys.modules}
    versions |= {"python": platform.python_version(), "sb3-naf": setup["metadata"]["version"]}
    return {"commit": commit(), "versions": versions, "date": datetime.now(timezone.utc).isoformat()}


def key(result):
    return result["task"], result["method"], result["log"], result["seed"]


def add(folder, result):
    """One write to the end of a file, so that processes can share a folder."""
    path = Path(folder, f"{result['kind']}.jsonl")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab", buffering=0) as file:
        file.write(_line(result).encode())


def read(*folders):
    """The newest result of each run, unless it only repeats the start of a longer one."""
    lines = [
        line
        for folder in folders
        for path in Path(folder).glob("*.jsonl")
        for line in path.read_bytes().split(b"\n")[:-1]
    ]
    results = {}
    for new in sorted(map(json.loads, lines), key=lambda result: result["date"]):
        old = results.get(key(new))
        if old is None or new["hash"] != old["hash"] or new["budget"] >= old["budget"]:
            results[key(new)] = new
    return results


def collect(folder, others):
    """Bring other folders' results into this one, and drop the lines that newer ones replace."""
    results = sorted(read(folder, *others).values(), key=lambda result: str(key(result)))
    for kind in {result["kind"] for result in results}:
        draft = Path(folder, f"{kind}.partial")
        draft.write_text("".join(_line(result) for result in results if result["kind"] == kind))
        draft.replace(draft.with_suffix(".jsonl"))


def _line(result):
    return json.dumps(result, separators=(",", ":")) + "\n"
