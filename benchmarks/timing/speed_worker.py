"""Timing one learner. Run as a script, it times SBX, which lives in an environment of its own, on request."""

import json
import sys
import time
from importlib.metadata import version

import gymnasium as gym

#: Long enough for a tape to be recorded.
WARM_UP = 600


class Timer:
    """Builds a learner and takes it through its warm-up and any compilation; then times slices of ``learn``."""

    def __init__(self, algorithm, env_id, width, policy_kwargs=None, **settings):
        start = time.perf_counter()
        settings = {"learning_starts": 100, "train_freq": 1, "gradient_steps": 1, **settings}
        policy_kwargs = {"net_arch": [width, width], **(policy_kwargs or {})}
        self.model = algorithm(
            "MlpPolicy", gym.make(env_id), batch_size=width, policy_kwargs=policy_kwargs, seed=0, **settings
        )
        self.model.learn(WARM_UP)
        self.start_up = time.perf_counter() - start

    def step_ms(self, n_steps):
        start = time.perf_counter()
        self.model.learn(n_steps, reset_num_timesteps=False)
        return 1000 * (time.perf_counter() - start) / n_steps


def serve():
    import sbx

    timers = {}
    for line in sys.stdin:
        name, width, n_steps = json.loads(line)
        if (name, width) not in timers:
            timers[name, width] = Timer(getattr(sbx, name), "Pendulum-v1", width)
        timer = timers[name, width]
        reply = {"ms": timer.step_ms(n_steps), "start_up": timer.start_up}
        print(json.dumps(reply | {"versions": {name: version(name) for name in ("sbx-rl", "jax")}}), flush=True)


if __name__ == "__main__":
    serve()
