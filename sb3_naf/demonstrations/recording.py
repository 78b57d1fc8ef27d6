"""Records demonstrations by running a policy."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.assembly import assemble
from sb3_naf.demonstrations.dataset import Demonstrations
from sb3_naf.demonstrations.environment import Environment, describe, vec_wrappers
from sb3_naf.demonstrations.episodes import Episodes


class Recorder:
    """
    Collects steps from one or more environments, and keeps the episodes that finish.

    :param env: The environment that the result is laid out for
    """

    def __init__(self, env: Environment) -> None:
        self.env = env
        self.running: dict[int, list[tuple[Any, Any, float]]] = {}
        self.finished: list[tuple[Any, np.ndarray, np.ndarray, bool]] = []

    def start(self, index: int, observation: Any) -> None:
        """Begin an episode in environment ``index``, dropping an unfinished one."""
        self.running[index] = [(_snapshot(observation), None, 0.0)]

    def step(self, index: int, action: Any, reward: float, observation: Any) -> None:
        """Add an action and what it led to."""
        self.running[index].append((_snapshot(observation), np.array(action), float(reward)))

    def finish(self, index: int, terminated: bool) -> None:
        """Keep the running episode."""
        observations, actions, rewards = zip(*self.running.pop(index), strict=True)
        states = arrays.joined({key: np.stack([item[key] for item in observations]) for key in observations[0]})
        self.finished.append((states, np.stack(actions[1:]), np.array(rewards[1:]), terminated))

    def result(self) -> Demonstrations:
        """The finished episodes."""
        states, actions, rewards, terminated = zip(*self.finished, strict=True)
        lengths = np.array([len(episode) for episode in actions])
        episodes = Episodes(
            "recording", lengths, np.array(terminated), states, np.concatenate(actions), np.concatenate(rewards)
        )
        return assemble([episodes], self.env, None, clip_actions=True, check_spaces=False)


def _snapshot(observation: Any) -> dict[Any, np.ndarray]:
    """A copy, because an environment may return the same array at every step."""
    return {key: np.array(part) for key, part in arrays.parts(observation).items()}


class _Tap(VecEnvWrapper):
    """Hands each environment's first ``quotas[index]`` episodes to a recorder."""

    def __init__(self, venv: VecEnv, recorder: Recorder, quotas: list[int]) -> None:
        super().__init__(venv)
        self.recorder, self.quotas = recorder, quotas

    def reset(self) -> VecEnvObs:
        observations: Any = self.venv.reset()
        for index in range(self.num_envs):
            self.recorder.start(index, arrays.take(observations, index))
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions.copy()
        self.venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        observations: Any
        observations, rewards, dones, infos = self.venv.step_wait()
        for index in (index for index, quota in enumerate(self.quotas) if quota):
            current = arrays.take(observations, index)
            reached = infos[index]["terminal_observation"] if dones[index] else current
            self.recorder.step(index, self.actions[index], rewards[index], reached)
            if dones[index]:
                self.recorder.finish(index, terminated=not infos[index].get("TimeLimit.truncated", False))
                self.recorder.start(index, current)
                self.quotas[index] -= 1
        return observations, rewards, dones, infos


@contextmanager
def _tapped(venv: VecEnv, recorder: Recorder, quotas: list[int]) -> Iterator[VecEnv]:
    """The environment with a tap where its values are still raw, and with its statistics frozen."""
    normalizer = next((wrapper for wrapper in vec_wrappers(venv) if isinstance(wrapper, VecNormalize)), None)
    if normalizer is None:
        yield _Tap(venv, recorder, quotas)
        return
    inner, training = normalizer.venv, normalizer.training
    normalizer.venv, normalizer.training = _Tap(inner, recorder, quotas), False
    try:
        yield venv
    finally:
        normalizer.venv, normalizer.training = inner, training


def record_demonstrations(
    policy: Any,
    env: str | gym.Env | VecEnv,
    n_episodes: int = 10,
    *,
    random_fraction: float = 0.0,
    deterministic: bool = True,
    seed: int | None = None,
) -> Demonstrations:
    """
    Run a policy and record its episodes. Ctrl-C stops early, with a warning, and returns those that have finished.

    :param policy: An SB3 model or policy, or a function from one observation to one action. If the function has a
        ``reset()`` method, as a controller with memory should, that is called before each episode.
    :param env: An id, an Env or a VecEnv. Under ``VecNormalize`` the policy sees normalised values and raw ones are
        recorded. Box actions are clipped to their bounds before they are taken.
    :param n_episodes: The number of episodes
    :param random_fraction: The chance, at each step, that a uniformly random action replaces the policy's
    :param deterministic: Passed to a model's ``predict``
    :param seed: Seeds the environment and the random actions
    :return: The episodes, in the order in which they finished
    """
    if n_episodes < 1:
        raise ValueError(f"n_episodes must be at least 1, not {n_episodes}.")
    if not 0 <= random_fraction <= 1:
        raise ValueError(f"random_fraction must be between 0 and 1, not {random_fraction}.")
    with ExitStack() as stack:
        made = stack.enter_context(gym.make(env)) if isinstance(env, str) else env
        recorder = Recorder(describe(made))
        venv = made if isinstance(made, VecEnv) else DummyVecEnv([lambda: made])
        act = _actor(policy, venv, deterministic)
        # Equal shares: taking the first episodes to finish would favour short ones
        quotas = [(n_episodes + index) // venv.num_envs for index in range(venv.num_envs)]
        venv = stack.enter_context(_tapped(venv, recorder, quotas))
        progress = stack.enter_context(arrays.progress_bar(n_episodes, "Recording"))

        rng, space = np.random.default_rng(seed), copy.deepcopy(venv.action_space)
        space.seed(int(rng.integers(2**31)))
        if seed is not None:
            venv.seed(seed)
        try:
            observations, starts = venv.reset(), np.ones(venv.num_envs, dtype=bool)
            while any(quotas):
                actions = _valid_actions(act(observations, starts), space, recorder)
                for index in np.flatnonzero(rng.random(venv.num_envs) < random_fraction):
                    actions[index] = space.sample()
                observations, _, starts, _ = venv.step(actions)
                progress.update(len(recorder.finished) - progress.n)
        except KeyboardInterrupt:
            if not recorder.finished:
                raise
            warnings.warn(f"Interrupted: keeping {len(recorder.finished)} of {n_episodes} episodes.", stacklevel=2)
    return recorder.result()


def _actor(policy: Any, venv: VecEnv, deterministic: bool) -> Callable[[Any, np.ndarray], Any]:
    """A function from all environments' observations, and which of them begin an episode, to their actions."""
    state = None

    def predict(observations: Any, starts: np.ndarray) -> Any:
        nonlocal state
        actions, state = policy.predict(observations, state=state, episode_start=starts, deterministic=deterministic)
        return actions

    def call(observations: Any, starts: np.ndarray) -> Any:
        if starts[0] and hasattr(policy, "reset"):
            policy.reset()
        return [policy(arrays.take(observations, index)) for index in range(len(starts))]

    if hasattr(policy, "predict"):
        trained_normalized = getattr(policy, "get_vec_normalize_env", lambda: None)() is not None
        if trained_normalized and not any(isinstance(wrapper, VecNormalize) for wrapper in vec_wrappers(venv)):
            raise ValueError("The model was trained under VecNormalize and env has none. Pass model.get_env().")
        return predict
    if not callable(policy):
        raise TypeError(f"policy must be an SB3 model or a function of one observation, not {type(policy).__name__}.")
    if hasattr(policy, "reset") and venv.num_envs > 1:
        raise ValueError("A controller with reset() has one memory and cannot drive several environments. Pass one.")
    return call


def _valid_actions(actions: Any, space: Any, recorder: Recorder) -> np.ndarray:
    """Check actions before the environment, which may be a machine, takes them."""

    def where(index: int) -> str:
        return f"The policy, in episode {len(recorder.finished)}, step {len(recorder.running[index]) - 1}"

    actions = arrays.converted(arrays.shaped(np.array(actions), space, "action", where), space, "action", where)
    return np.clip(actions, space.low, space.high) if isinstance(space, spaces.Box) else actions
