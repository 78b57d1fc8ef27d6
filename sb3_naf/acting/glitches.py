"""Telling a sensor's glitch from what the machine really did."""

import math
from collections import deque
from dataclasses import dataclass
from operator import le
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_naf.checks import is_finite
from sb3_naf.demonstrations import Demonstrations, arrays
from sb3_naf.settings import GlitchConstants


@dataclass
class Seen:
    """
    What a model's file keeps of the steps that were believed.

    :param readings: The largest size of each floating-point reading
    :param reward: That of the rewards
    :param n_glitches: How many readings and rewards were not believed
    """

    readings: np.ndarray | None = None
    reward: float = 0.0
    n_glitches: int = 0


class Screen:
    """
    Judges each step. A reading or a reward is *wild* if it is far larger than any before it, and a glitch if it is
    wild or not finite. A wild value is believed once the machine shows it to be real: the next is wild too but
    another number, or the reward comes again in a state that only such rewards have come near.

    :param n_envs: The number of rows in each step
    """

    def __init__(self, space: spaces.Space, n_envs: int, tuning: GlitchConstants, seen: Seen | None = None):
        self.tuning, self.seen = tuning, seen or Seen()
        boxes = arrays.parts(space).items()
        self._boxes: Any = {key: box for key, box in boxes if isinstance(box, spaces.Box) and box.dtype.kind == "f"}
        low, high = (
            self._flat({key: getattr(box, end)[None] for key, box in self._boxes.items()}, 1)[0]
            for end in ("low", "high")
        )
        # Bounds such as float32's largest number stand for none.
        is_bounded = np.maximum(-low, high) < 1e30
        self._declared = np.where(is_bounded, np.maximum(-low, high), 0)
        self.refresh()
        length = max(1, min(tuning.memory, tuning.most_numbers // max(len(low), 1)))
        #: Recent good steps, each as readings, action and next readings.
        self._recent: deque[tuple[np.ndarray, ...]] = deque(maxlen=length)
        #: The next readings of the wild rewards, by their sign.
        self._rare: dict[bool, deque[np.ndarray]] = {sign: deque(maxlen=length // 10 + 1) for sign in (False, True)}
        #: For each environment: its last readings and action, the glitches of its last step, and its run of bad steps.
        self._last: list[tuple[np.ndarray, np.ndarray] | None] = [None] * n_envs
        self._doubted: list[tuple[np.ndarray, float] | None] = [None] * n_envs
        self.runs = [0] * n_envs

    def _flat(self, obs: Any, n_rows: int) -> np.ndarray:
        if isinstance(obs, np.ndarray) and self._boxes:
            return obs.reshape(n_rows, -1)
        parts = [obs[key].reshape(n_rows, -1) for key in self._boxes]
        return np.concatenate(parts, 1, dtype=np.float64) if parts else np.empty((n_rows, 0))

    def _widen(self, readings: np.ndarray) -> None:
        largest, known = np.abs(readings).max(0).astype(np.float64), self.seen.readings
        if known is None or (largest > known).any():
            self.seen.readings = largest if known is None else np.maximum(largest, known)
            self.refresh()

    def refresh(self) -> None:
        """Work out, from what has been seen, the size at which each reading is wild."""
        largest, declared = self.seen.readings, self._declared
        self._largest = None if largest is None else largest.tolist()
        if largest is None or not largest.size:
            self._limit = np.where(declared > 0, self.tuning.wild_reading * declared, np.finfo(float).max)
            return
        # A reading that has kept still, as a contact force does, may wake up with the size of the others.
        floor = max(1.0, np.median(largest))
        self._limit = self.tuning.wild_reading * np.maximum(largest, np.where(declared > 0, declared, floor))

    def learn_from(self, demos: Demonstrations) -> None:
        """Believe a log."""
        ends = [
            {key: pick(part, axis=0) for key, part in arrays.parts(demos.states).items()} for pick in (np.min, np.max)
        ]
        for end in ends:
            self._widen(self._flat(end, 1))
        self.seen.reward = max(self.seen.reward, float(np.abs(demos.rewards).max()))

    def readings_are_sound(self, obs: Any) -> bool:
        return bool((np.abs(self._flat(obs, len(self.runs))) <= self._limit).all())

    def rewards_are_sound(self, rewards: np.ndarray) -> bool:
        return bool((np.abs(rewards) <= self._reward_limit(True)).all())

    def _reward_limit(self, ended: bool) -> float:
        # While all rewards have been 0, the first other one may have any size.
        if not self.seen.reward:
            return float(np.finfo(np.float32).max)
        return max(self.seen.reward, 1.0) * (self.tuning.wild_last_reward if ended else self.tuning.wild_reward)

    def repaired(self, obs: Any) -> Any:
        """
        The observations, with a forecast in the place of each glitch. Acting on the last reading would repeat the
        last action, which is wrong where actions are increments.
        """
        readings = self._flat(obs, len(self._last))
        if all(map(self._is_familiar, readings)) or (sound := np.abs(readings) <= self._limit).all():
            return obs
        readings = readings.astype(np.float64)
        for row in np.flatnonzero(~sound.all(1)).tolist():
            readings[row] = np.where(sound[row], readings[row], self._forecast(row))
        parts, start = arrays.parts(obs).copy(), 0
        for key, box in self._boxes.items():
            part, start = readings[:, start : start + box.low.size], start + box.low.size
            parts[key] = part.reshape(-1, *box.shape).astype(box.dtype)
        return arrays.joined(parts)

    def _forecast(self, row: int) -> np.ndarray:
        """By ridge regression on the recent steps, which needs no model and serves every algorithm."""
        last = self._last[row]
        if not self._recent:
            return np.zeros_like(self._limit) if last is None else last[0]
        readings, actions, following = (
            np.stack(column, dtype=np.float64) for column in zip(*self._recent, strict=True)
        )
        if last is None:
            return readings.mean(0)
        inputs, changes = np.hstack((readings, actions)), following - readings
        mean, spread = inputs.mean(0), inputs.std(0)
        gain = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        left, sizes, right = np.linalg.svd((inputs - mean) * gain, full_matrices=False)
        weights = left @ (right @ ((np.hstack(last) - mean) * gain) * sizes / (sizes**2 + 1))
        change = changes.mean(0) + weights @ (changes - changes.mean(0))
        return last[0] + change.clip(changes.min(0), changes.max(0))

    def judge(
        self, obs: Any, repaired: Any, actions: np.ndarray, rewards: np.ndarray, next_obs: Any, ends: tuple[Any, Any]
    ) -> list[bool]:
        """
        Which rows of a step to learn from.

        :param repaired: What was acted on in place of ``obs``
        :param ends: Which rows terminated, and which were truncated
        """
        n_rows, (terminated, truncated) = len(rewards), ends
        readings, following = self._flat(obs, n_rows), self._flat(next_obs, n_rows)
        acted_on = readings if repaired is obs else self._flat(repaired, n_rows)
        good = [True] * n_rows
        for row, reward in enumerate(rewards.tolist()):
            before, after = readings[row], following[row]
            # Nearly every step ends here, and NumPy's overhead would be a tenth of its time.
            if not (abs(reward) <= self.seen.reward and self._is_familiar(before) and self._is_familiar(after)):
                good[row] = self._believes(row, before, reward, after, terminated[row])
            if good[row]:
                self._doubted[row], self.runs[row] = None, 0
                self._recent.append((before, actions[row], after))
            self._last[row] = None if terminated[row] or truncated[row] else (acted_on[row], actions[row])
        return good

    def _is_familiar(self, readings: np.ndarray) -> bool:
        """Whether none is larger than it has been."""
        if self._largest is None:
            return False
        if readings.size > 64:
            return bool((np.abs(readings) <= self.seen.readings).all())
        return all(map(le, map(abs, readings.tolist()), self._largest))

    def _believes(self, row: int, readings: np.ndarray, reward: float, following: np.ndarray, ended: bool) -> bool:
        """Whether a step with something new in it is real. If not, count it."""
        wild_before, wild_after = (~(np.abs(part) <= self._limit) for part in (readings, following))
        wild_reward, earlier = not abs(reward) <= self._reward_limit(ended), self._doubted[row]
        if math.isfinite(reward) and is_finite(readings) and is_finite(following):
            # A failed sensor repeats its code. A machine that has really gone far moves on from there.
            moves = not (wild_before | wild_after).any() or (wild_before & wild_after & (readings != following)).any()
            goes_on = earlier is not None and 0 < earlier[1] / (reward or np.inf) < 10 and earlier[1] != reward
            if moves and (not wild_reward or goes_on or self._has_a_place(reward, following)):
                self._widen(np.stack((readings, following)))
                self.seen.reward = max(self.seen.reward, abs(reward))
                return True
        is_counted = earlier is not None and earlier[0].any()
        self.seen.n_glitches += int(wild_after.any() or wild_reward) + int(wild_before.any() and not is_counted)
        self._doubted[row] = wild_after, reward if wild_reward else 0.0
        self.runs[row] += 1
        return False

    def _has_a_place(self, reward: float, following: np.ndarray) -> bool:
        """Whether the states nearest to this one all had wild rewards too. Glitches fall anywhere, a goal does not."""
        rare, witnesses = self._rare[reward > 0], self.tuning.witnesses
        earlier = np.array(rare)
        rare.append(following)
        if len(earlier) < witnesses:
            return False
        ordinary = np.array([step[2] for step in self._recent]).reshape(len(self._recent), len(following))
        spread = np.concatenate((ordinary, earlier)).std(0) + np.finfo(float).tiny
        to_rare, to_ordinary = (np.linalg.norm((states - following) / spread, axis=1) for states in (earlier, ordinary))
        # Readings that are not floating-point give no distances, and then recurring is all the evidence there is.
        return not len(following) or bool(np.sort(to_rare)[witnesses - 1] < to_ordinary.min(initial=np.inf))

    def end_runs(self) -> None:
        self.runs = [0] * len(self.runs)

    def forget_episodes(self) -> None:
        self._last = [None] * len(self._last)
