"""One kind of run, and the one loop that measures it."""

import ast
import hashlib
import json
import time
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import Meter
from benchmarks.methods.method import Method
from benchmarks.tasks.task import Task


class Run(NamedTuple):
    task: Task
    method: Method
    seed: int
    budget: int

    @property
    def key(self):
        return self.task.name, self.method.name, self.method.log, self.seed

    @property
    def hash(self):
        """Of all that decides the result, but for the seed, the budget and the libraries' versions."""
        task, method = self.task, self.method
        code = [_code(path) for path in (task.source, *method.source) if path]
        parts = [task.env_id, task.n_episodes, method.log, method.offline, method.resolved(task), code]
        text = json.dumps(parts, sort_keys=True, default=lambda value: value.__name__)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def __str__(self):
        log = f", {self.method.log} log" if self.method.log else ""
        return f"{self.task.name}, {self.method.name}{log}, seed {self.seed}, {self.budget} steps"

    def is_done(self, results):
        result = results.get(self.key)
        return result is not None and result["hash"] == self.hash and result["budget"] >= self.budget


@cache
def _code(path):
    """Without comments, docstrings and layout, which change no result."""
    tree = ast.parse(Path(path).read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            node.body = node.body[1:]
    return ast.unparse(tree)


class Stopwatch:
    """Adds up the CPU time of the calls made through it."""

    seconds = 0.0

    def __call__(self, function, *args):
        start = time.process_time()
        function(*args)
        self.seconds += time.process_time() - start


def measure(run):
    """Train, and score at each mark. The clock runs for learning alone, and not for building or scoring."""
    task, method, seed, budget = run
    result = dict(zip(("task", "method", "log", "seed"), run.key, strict=True))
    result |= {"kind": task.kind, "budget": budget, "hash": run.hash, "threshold": task.threshold(seed)}
    log = task.log(method.log, seed) if method.log else None
    if log is not None:
        result |= {"logged": float(np.mean(log.episode_returns)), "transitions": len(log)}
    meter, timed, curves = Meter(task.env(seed), task.stray), Stopwatch(), defaultdict(list)
    learner = method.build(task, task.while_learning(meter), seed, log, **method.resolved(task))

    def record(phase, **values):
        for name, value in (values | {"scores": learner.score()} | task.extras(task, learner, seed)).items():
            curves[phase + name].append(float(f"{value:.5g}") if isinstance(value, float) else value)

    for done, mark in zip((0, *method.offline), method.offline, strict=False):
        timed(learner.pretrain, mark - done)
        record("offline ", updates=mark)
    for mark in task.marks(budget):
        timed(learner.learn, max(mark - meter.steps, 0))
        record("", steps=meter.steps, seconds=timed.seconds, costs=meter.cost)
    return result | curves | task.facts() | ({"worst": round(meter.worst, 3)} if task.stray else {})
