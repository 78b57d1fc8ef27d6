"""What a method is, and what the loop asks of the learner that it builds."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace


@dataclass(frozen=True, eq=False)
class Method:
    """
    :param name: Its name in commands and tables
    :param build: Makes a ``Learner`` from the task, the environment, the seed, the log and the resolved settings
    :param settings: A dict, or a function that gives one for a task
    :param log: The kind of log that it starts from
    :param offline: The numbers of updates on the log at which it is scored, if the loop is to drive that phase
    :param max_steps: The most steps that it takes, whatever the task's budget
    :param source: The files whose change makes its results stale
    :param venv: The virtual environment that it needs, if it is not this one
    :param ours: Whether it is this package's NAF or NAC
    """

    name: str
    build: Callable
    settings: dict | Callable = field(default_factory=dict)
    log: str | None = None
    offline: tuple = ()
    max_steps: float = float("inf")
    source: tuple = ()
    venv: str | None = None
    ours: bool = False

    def on(self, log):
        return replace(self, log=log)

    def resolved(self, task):
        return self.settings(task) if callable(self.settings) else self.settings


class Learner:
    """It has SB3's ``predict``. By default ``learn`` takes steps with ``act``, and shows each to ``observe``."""

    def __init__(self, task, env, seed):
        self.task, self.env, self.seed = task, env, seed
        self.observation, self.state = env.reset(seed=seed)[0], None

    def learn(self, n_steps):
        for _ in range(n_steps):
            before, action = self.observation, self.act()
            self.observation, reward, terminated, truncated, _ = self.env.step(action)
            self.observe(before, action, reward, terminated, truncated)
            if terminated or truncated:
                self.observation, self.state = self.env.reset()[0], None

    def act(self):
        actions, self.state = self.predict(self.observation[None], self.state)
        return actions[0]

    def observe(self, before, action, reward, terminated, truncated):
        pass

    def predict(self, *args, **kwargs):
        return self.policy.predict(*args, **kwargs)

    def score(self):
        return self.task.score(self, self.seed)
