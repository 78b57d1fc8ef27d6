"""Torch's default threads beside one thread, while another program keeps a core busy."""

import subprocess
import sys
from functools import partial

import numpy as np
import psutil
import torch as th

from benchmarks.timing.interfaces import LARGE, SMALL, Camera, Plant, build, log_of, seconds
from sb3_naf import NAF, load_demonstrations


def calls(scale):
    """Each is built anew for each turn, so that both counts of threads do the same work."""
    small, large = partial(Plant, *SMALL), partial(Plant, *LARGE)
    log = log_of(small(), 500 if scale < 1 else 20_000)
    trained = build(NAF, small, log=log).pretrain(int(100 * scale) + 1)
    rows, wide = np.zeros((10_000, LARGE[0]), np.float32), build(NAF, large)
    return {
        "`learn`, 3 readings": lambda: build(NAF, small).learn(int(40 * scale)),
        "`learn`, 300 readings and 50 actions": lambda: build(NAF, large).learn(int(150 * scale)),
        "`learn`, images": lambda: build(NAF, Camera, batch_size=32).learn(int(115 * scale)),
        "`pretrain`": lambda: build(NAF, small, log=log).pretrain(int(200 * scale)),
        "`assess`": lambda: trained.assess(log),
        "`predict`, 10,000 rows": lambda: [wide.predict(rows, deterministic=True) for _ in range(int(10 * scale))],
        "`load_demonstrations`": lambda: [load_demonstrations([log, log], small()) for _ in range(int(100 * scale))],
    }


def threads(args):
    """The time with the default threads over that with one."""
    usual, ratios = psutil.cpu_count(logical=False), {}
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            for name, call in calls(0.02 if args.quick else 1).items():

                def with_threads(count, call=call):
                    th.set_num_threads(count)
                    return seconds(call)

                call()
                turns = [with_threads(usual) / with_threads(1) for _ in range(1 if args.quick else 3)]
                ratios[name] = round(float(np.median(turns)), 2)
        finally:
            busy.kill()
            th.set_num_threads(1)
    return ratios
