"""The measurements of speed, of memory, of `assess` and of searches, which are not runs of a learner on a task."""

import json
import os
import tempfile
from contextlib import contextmanager, nullcontext

import psutil

from benchmarks import store
from benchmarks.timing import honesty, image_memory, interfaces, loading, speed, threads, zoo_search

SPEEDS = speed.steps, speed.discrete_steps, speed.scaling, speed.latency, interfaces.interfaces, threads.threads
OTHERS = (
    loading.loading,
    image_memory.image_memory,
    zoo_search.zoo_search,
    honesty.honesty,
    honesty.discrete_honesty,
)
PARTS = {f.__name__: f for f in (*SPEEDS, *OTHERS)}
KIND = "timing"


@contextmanager
def one_core():
    """JAX starts threads of its own. Its process inherits this."""
    process = psutil.Process()
    cores = process.cpu_affinity() if hasattr(process, "cpu_affinity") else []
    try:
        yield cores and process.cpu_affinity(cores[-1:])
    finally:
        if cores:
            process.cpu_affinity(cores)


def measure(args, folder):
    args.turns = 1 if args.quick else 11
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", empty_cache)
        for name in args.parts:
            with nullcontext() if name == "threads" else one_core():
                figures = PARTS[name](args)
            print(name, json.dumps(figures, indent=1), flush=True)
            place = {"task": name, "method": args.device, "log": None, "seed": 0, "kind": KIND, "budget": 0}
            store.add(folder, place | {"hash": None, "figures": figures} | store.stamp())
