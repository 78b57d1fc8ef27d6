"""All that lies between a machine's readings and the learner. ``learn`` and ``Controller`` both drive it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.utils import obs_as_tensor, should_collect_more_steps

from sb3_naf.acting.explorer import Explorer
from sb3_naf.acting.glitches import Screen
from sb3_naf.acting.lookout import kept_in_range
from sb3_naf.acting.stepping import UNSURE
from sb3_naf.actions import to_buffer
from sb3_naf.demonstrations import arrays
from sb3_naf.learning.learner import Learner
from sb3_naf.limits import held
from sb3_naf.replay.buffer import DemoReplayBuffer, close_episodes
from sb3_naf.storage.journal import Journal, Step


@dataclass
class Episodes:
    """
    The open episodes.

    :param past: That of each, as ``History`` lays it out
    :param untold: The last actions given out, until their step is kept. The machine may have them, or not.
    :param from_env: Whether they are an environment's, and so not those of a ``Controller``'s machine
    """

    past: np.ndarray | None = None
    untold: Any = None
    from_env: bool = False


class Pilot:
    """
    Chooses actions within the limits, and keeps each step: in the journal, and in replay unless it is a glitch.
    All observations are batches in the machine's units, with a row for each environment.
    """

    explorer: Explorer
    learner: Learner

    def __init__(self, screen: Screen, episodes: Episodes):
        self.screen, self.episodes = screen, episodes
        self.journal: Journal | None = None
        #: Told of all that the learner takes.
        self.listener: Callable[[tuple[Any, ...]], None] | None = None
        self._n_steps = self._n_episodes = 0  # since the last update

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "journal": None, "listener": None}

    @property
    def past(self) -> th.Tensor:
        return th.from_numpy(self._past())

    def _past(self) -> np.ndarray:
        shape, past = (len(self.screen.runs), self.learner.policy.history.width), self.episodes.past
        if past is None or past.shape != shape:
            self.episodes.past = past = np.zeros(shape)
        return past

    def restart(self, from_env: bool) -> None:
        """Begin new episodes."""
        close_episodes(self.learner.replay.buffer)
        self.screen.forget_episodes()
        vars(self.episodes).update(past=None, untold=None, from_env=from_env)

    def _view(self, obs: Any) -> Any:
        history = self.learner.policy.history
        return history.view(th.as_tensor(obs), self.past).numpy() if history.length else obs

    def act(
        self, obs: Any, warm_up: bool, epsilon: float, action_noise: ActionNoise | None, predict: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The actions to execute, and the same as the replay buffer holds them. See ``Explorer.act``."""
        policy, normalizer, n_envs = self.learner.policy, self.learner.replay.normalizer, len(self.screen.runs)
        raw = self._view(self.screen.repaired(obs))
        view = raw if normalizer is None else normalizer.normalize_obs(raw)
        predict = predict and self._on_readings(predict)
        if not policy.limits:
            actions = self.explorer.act(view, n_envs, warm_up, epsilon, action_noise, predict)
            self.episodes.untold = executed = policy.to_env(actions)
            return executed, actions
        seen = obs_as_tensor(view, policy.device)
        reference = policy.reference(seen)
        allowed = policy.allowed(self.past, reference)
        if self.episodes.untold is not None:
            # The machine has either the last action that was kept or this one, so the next is near both.
            allowed = policy.limiter.near(th.tensor(self.episodes.untold).reshape(n_envs, -1), allowed)
        with held(policy.approved, reference):
            actions = self.explorer.act(view, n_envs, warm_up, epsilon, action_noise, predict, allowed)
        if policy.limits.observations is not None:
            actions = kept_in_range(
                self.learner, raw, actions, policy.act(seen, True, None, allowed), reference, allowed
            )
        self.episodes.untold = executed = policy.to_env(actions, allowed)
        return executed, to_buffer(executed, policy.action_space)

    def _on_readings(self, predict: Any) -> Any:
        """A subclass's ``predict`` takes readings and a state, as its other callers give it."""
        policy, normalizer = self.learner.policy, self.learner.replay.normalizer
        if not policy.needs_past:
            return predict
        past = self._past().copy()
        if policy.history.length and normalizer is not None:
            policy.history.normalize_past(past, normalizer.wrapper)
        more = {"state": (past,), "episode_start": past[:, 0] == 0}
        return lambda view, deterministic: predict(policy.history.reading(view), **more, deterministic=deterministic)

    def add(self, obs: Any, next_obs: Any, actions: np.ndarray, rewards: Any, dones: Any, infos: list[Any]) -> None:
        """Keep the step that ``act`` began. SB3 calls this as it would a replay buffer's ``add``."""
        truncated = np.array([info.get("TimeLimit.truncated", False) for info in infos], bool) & dones
        step = Step(obs, self.episodes.untold, rewards, next_obs, dones ^ truncated, truncated)
        self.keep(step._replace(glitch=[UNSURE in info for info in infos]), actions, infos)
        self.note_live_step()

    def keep(self, step: Step, actions: np.ndarray | None = None, infos: list[Any] | None = None) -> None:
        """
        :param actions: The step's, as the replay buffer holds them
        :param infos: The environments' own
        """
        learner, past = self.learner, self._past()
        actions = to_buffer(step.actions, learner.policy.action_space) if actions is None else actions
        obs, dones = self.screen.repaired(step.obs), step.terminated | step.truncated
        good = self.screen.judge(step.obs, obs, actions, step.rewards, step.next_obs, (step.terminated, step.truncated))
        obs = step.obs if all(good) else obs
        if step.glitch is not None:
            good = [is_good and not is_marked for is_good, is_marked in zip(good, step.glitch, strict=True)]
        if step.is_first is not None:
            past[step.is_first] = 0
        if self.journal is not None:
            self.journal.append(step._replace(is_first=past[:, 0] == 0, glitch=np.logical_not(good)))
        obs, self.episodes.untold = self.remember(obs, step.actions), None
        next_obs = self._view(step.next_obs)
        if any(dones.tolist()):
            past[dones] = 0

        infos = infos or [{"TimeLimit.truncated": flag} for flag in step.truncated]
        rows: tuple[Any, ...] = obs, next_obs, actions, step.rewards, dones, infos
        if not all(good):
            if not any(good) or not isinstance(learner.replay.buffer, DemoReplayBuffer):
                close_episodes(learner.replay.buffer)
                learner.progress.count(dones)
                return
            # A row cannot be left out, so a good one stands in. The buffer sees the jump, and ends the episode there.
            chosen = np.where(good, np.arange(len(good)), good.index(True))
            rows = *(arrays.take(part, chosen) for part in rows[:-1]), [infos[row] for row in chosen]
        learner.add(*rows)
        if self.listener is not None:
            self.listener(rows)

    def remember(self, obs: Any, actions: np.ndarray) -> Any:
        """Add the actions that were taken at some observations to the past, and return the view of those."""
        history, view, past = self.learner.policy.history, self._view(obs), self._past()
        taken = actions.reshape(len(past), -1)
        if history.length > 1:
            past[:] = history.after(th.from_numpy(view), self.past, th.tensor(taken)).numpy()
        else:  # the same, without torch's overhead
            past[:, 0], past[:, 1:] = 1, taken
        return view

    def note_live_step(self) -> None:
        """The policy's own action has been applied. Until the user approves one, that policy is the reference."""
        policy = self.learner.policy
        if policy.approved is not None or not policy.limits:
            return
        # An untrained policy is nothing to fall back on.
        is_fallback = policy.limits.observations is not None and self.learner.progress.demonstrated
        if policy.limits.max_drift is not None or is_fallback:
            policy.approve()

    def updates_due(self, clock: int, step: Step) -> int:
        """The updates to make after a step, as ``learn`` would. ``clock`` counts the steps of the run."""
        self._n_steps += 1
        self._n_episodes += int(np.count_nonzero(step.terminated | step.truncated))
        if should_collect_more_steps(self.learner.settings.train_freq, self._n_steps, self._n_episodes):
            return 0
        n_collected, self._n_steps, self._n_episodes = self._n_steps * len(step.rewards), 0, 0
        return self.learner.updates_due(clock, n_collected)

    def check_run(self) -> None:
        """Raise if the glitches have gone on for too long to act on forecasts."""
        if (run := max(self.screen.runs)) >= self.screen.tuning.longest_run:
            self.screen.end_runs()
            raise ValueError(
                f"The last {run} steps each had a reading or a reward that was NaN, infinite or wild: in the last, "
                f"{self.screen.latest}. Nothing was learnt from them, and the model and every earlier step are intact. "
                "Check the sensors, then go on. If that reading is true, give its space bounds that hold it."
            )
