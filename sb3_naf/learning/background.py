"""A learner's updates in a process of their own. In a thread they would hold up the caller, through Python's lock."""

import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from typing import Any

import cloudpickle
import torch as th

from sb3_naf.learning.learner import Learner


class Background:
    """Sends a learner's new steps to a worker, and brings its weights back. Nothing waits, except ``finish``."""

    def __init__(self) -> None:
        # Not multiprocessing, which would run the user's script again. A session of its own keeps Ctrl-C from it.
        command = [sys.executable, "-c", f"from {__name__} import work; work()"]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        self._worker: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, start_new_session=True
        )
        self._thread = ThreadPoolExecutor(1)
        self._reply: Future[bytes] | None = None
        self._learner: Learner | None = None
        self._steps: list[tuple[Any, ...]] = []
        self.owed = 0

    def add(self, step: tuple[Any, ...]) -> None:
        self._steps.append(deepcopy(step))

    def exchange(self, learner: Learner, learning_rate: float, wait: bool = False) -> dict[str, float]:
        """If the worker has replied, take its weights and give it more work. Returns any new metrics."""
        metrics: dict[str, float] = {}
        if self._reply is not None:
            if not (wait or self._reply.done()):
                return metrics
            reply, self._reply = pickle.loads(self._reply.result()), None
            if isinstance(reply, Exception):
                self._learner = None
                raise reply
            # After a change of the settings, the data or the weights, the worker starts again from the new learner.
            if learner is self._learner:
                n_made, metrics, state = reply
                learner.load_state_dict(state)
                self.owed -= n_made
        if self.owed > 0:
            news = self._steps if learner is self._learner else learner
            request = cloudpickle.dumps((news, self.owed, learning_rate))
            self._reply, self._learner, self._steps = self._thread.submit(self._round_trip, request), learner, []
        return metrics

    def _round_trip(self, request: bytes) -> bytes:
        try:
            _send(request, self._worker.stdin)
            return pickle.load(self._worker.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            raise RuntimeError(
                "The training process has died. Every step is kept: open the Controller again."
            ) from error

    def finish(self, learner: Learner, learning_rate: float) -> None:
        while self.owed > 0:
            self.exchange(learner, learning_rate, wait=True)

    def close(self) -> None:
        self._worker.kill()
        self._thread.shutdown()
        self._worker.communicate()


def _send(message: bytes, pipe: Any) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def work() -> None:
    """The worker's loop. It ends with its input, and so with its parent."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    th.set_num_threads(1)
    learner: Any = None
    try:
        while True:
            request = pickle.load(sys.stdin.buffer)
            try:
                news, owed, learning_rate = pickle.loads(request)
                if isinstance(news, Learner):
                    learner, news = news, []
                for step in news:
                    learner.add(*step)
                reply: Any = *_train(learner, owed, learning_rate), learner.state_dict()
            except Exception as error:
                reply = error
            _send(cloudpickle.dumps(reply), replies)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        os._exit(0)


def _train(learner: Learner, owed: int, learning_rate: float) -> tuple[int, dict[str, float]]:
    deadline, n_made = time.monotonic() + learner.settings.background_slice, 0
    learner.forget_draws()
    while True:
        n_updates = min(owed - n_made, learner.settings.sampling_delay)
        metrics, n_made = learner.update(n_updates, learning_rate), n_made + n_updates
        if n_made == owed or time.monotonic() > deadline:
            return n_made, metrics
