"""Takes transitions and makes updates."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from sb3_naf.checks import DIVERGED
from sb3_naf.learning.centring import Centring
from sb3_naf.learning.objective import TD_ERRORS, LossTerms, Objective, shrink
from sb3_naf.learning.planner import Knowledge, Planner
from sb3_naf.learning.progress import Progress
from sb3_naf.learning.update import Updater
from sb3_naf.networks.policies import QPolicy
from sb3_naf.replay import rows
from sb3_naf.replay.batch import Batch
from sb3_naf.replay.sampler import Replay, store_of
from sb3_naf.threads import enough_threads


class Learner:
    """
    Trains a policy on a replay, with the replay's settings. It needs no environment.

    :param objective: What it minimises
    :param offline_objective: The same on demonstrations alone, if that is another
    :param progress: The counts to go on from
    :param knowledge: The model of the machine to go on from
    """

    def __init__(
        self,
        policy: QPolicy,
        replay: Replay,
        objective: Objective,
        offline_objective: Objective | None = None,
        progress: Progress | None = None,
        knowledge: Knowledge | None = None,
    ):
        self.policy, self.replay, self.settings = policy, replay, replay.settings
        self.objective, self.offline_objective = objective, offline_objective or objective
        self.progress = progress or Progress()
        self.planner = Planner(policy, replay, self.progress, knowledge or Knowledge()) if objective.plans else None
        self.updater, self.centring = Updater(policy, self.settings), Centring(policy, replay)
        self._drawn: list[Batch] = []
        self._drawn_for: Any = None
        policy.configure(self.settings)

    def take_over(self, earlier: "Learner") -> None:
        """Keep an earlier learner's compiled graphs and its fit, if they still serve."""
        if self.planner and earlier.planner:
            self.planner.take_over(earlier.planner)
        if earlier.policy is self.policy and earlier.settings.loss_key() == self.settings.loss_key():
            self.updater = earlier.updater

    def __getstate__(self) -> dict[str, Any]:
        # A copy must not update the original's tensors.
        return {**vars(self), "updater": None, "_drawn": []}

    def state_dict(self) -> dict[str, Any]:
        """What updates change."""
        counts = {name: getattr(self.progress, name) for name in ("n_updates", "most_transitions", "demonstrated")}
        known = {k: v for k, v in vars(self.planner.knowledge).items() if k != "owed_updates"} if self.planner else {}
        weights = {"policy": self.policy.state_dict(), "optimizer": self.policy.optimizer.state_dict()}
        return {**weights, "counts": counts, "knowledge": known}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.policy.load_state_dict(state["policy"])
        self.policy.optimizer.load_state_dict(state["optimizer"])
        self.policy.configure(self.settings)
        vars(self.progress).update(state["counts"])
        if self.planner:
            vars(self.planner.knowledge).update(state["knowledge"])

    def add(self, obs: Any, next_obs: Any, actions: Any, rewards: Any, dones: np.ndarray, infos: list[Any]) -> None:
        """Take one step of each environment. The arguments are those of a replay buffer's ``add``."""
        self.replay.buffer.add(obs, next_obs, actions, rewards, dones, infos)
        self.progress.count(dones)

    def updates_due(self, clock: int, n_collected: int) -> int:
        """The updates to make after ``n_collected`` new steps, the last of which was step ``clock`` of this run."""
        settings, planner = self.settings, self.planner
        if clock <= settings.learning_starts or not self.replay.has_online:
            return 0
        if planner and planner.settings.paces_updates:
            return planner.whole_updates(sum(self._mix(n_collected)))
        n_updates = settings.gradient_steps if settings.gradient_steps >= 0 else n_collected
        return n_updates if any(self._mix(n_collected)) else 0

    def _mix(self, n_collected: int) -> tuple[float, float]:
        """The rehearsals, and the updates on replayed steps, that some new steps deserve."""
        replay, planner = self.replay, self.planner
        # A model loaded without its buffer waits again: many updates on a few steps would undo it.
        may_replay = replay.buffer.full or replay.n_online > self.settings.replay_starts
        if planner is None:
            return 0.0, float(may_replay)
        if not planner.settings.paces_updates:
            trust = planner.trust * planner.is_ready
            return trust, may_replay * (1 - trust)
        return planner.is_ready * planner.trust * planner.effort(n_collected), may_replay * (1 - planner.trust)

    def update(self, n_updates: int, learning_rate: float, batch_size: int | None = None) -> dict[str, float]:
        """Make updates on the online data and the demonstrations, and return the last one's metrics."""
        size, share = batch_size or self.settings.batch_size, self.settings.demo_fraction
        with enough_threads(self.policy.is_small):
            if self.planner:
                self.planner.refresh()
            rehearsals, replays = self._mix(self.replay.buffer.n_envs)
            rehearsed = rehearsals and rehearsals / (rehearsals + replays)
            return self._update(self.objective, n_updates, learning_rate, size, share, self._online_tau(), rehearsed)

    def update_offline(self, learning_rate: float, share_left: float = 1.0) -> dict[str, float]:
        """Make one update on the demonstrations alone, with that share of its phase left, and return its metrics."""
        with enough_threads(self.policy.is_small):
            return self._update_offline(learning_rate, share_left)

    def _update_offline(self, learning_rate: float, share_left: float) -> dict[str, float]:
        settings, planner, rehearsed = self.settings, self.planner, 0.0
        if planner:
            planner.refresh()
            plan, trust = planner.settings.planning, planner.is_ready * planner.trust
            if share_left <= plan.offline_share:
                rehearsed = trust
                if trust == 1 and not planner.knowledge.n_rehearsals:
                    planner.forget_guessed_values()
                # No later step will correct the last updates' noise, so the rate falls towards the end.
                learning_rate *= 1 - trust * planner.settings.boosts_rate * (1 - share_left / plan.offline_share)
            elif trust:
                decay = trust * learning_rate * plan.offline_prior_transitions / planner.knowledge.n_logged
                shrink(self.policy, [self.policy.q_net.value_net], decay)
        return self._update(self.offline_objective, 1, learning_rate, settings.batch_size, 1.0, settings.tau, rehearsed)

    def forget_draws(self) -> None:
        """Drop the batches that were drawn ahead, since the data or its normalisation may have changed."""
        self._drawn = []

    def _online_tau(self) -> float:
        settings, progress = self.settings, self.progress
        n_steps: float = settings.train_freq.frequency * self.replay.buffer.n_envs
        if settings.train_freq.unit == TrainFrequencyUnit.EPISODE:
            n_steps *= progress.n_steps / max(progress.n_episodes, 1)
        per_step = settings.gradient_steps / max(n_steps, 1)
        if settings.tau_is_per_step and per_step > 1:
            return settings.tau / (per_step * settings.many_updates_slowdown)
        return settings.tau

    def _update(
        self, objective: Objective, n_updates: int, rate: float, size: int, share: float, tau: float, rehearsed: float
    ) -> dict[str, float]:
        """``share`` of a batch are demonstrations, and ``rehearsed`` of the updates are rehearsals."""
        policy, replay, settings, progress = self.policy, self.replay, self.settings, self.progress
        self.updater = self.updater or Updater(policy, settings)
        progress.most_transitions = max(progress.most_transitions, replay.n_online + len(replay.demonstrations or ()))

        if self.centring.ends_now(progress.n_episodes):
            self.forget_draws()
            self._calibrate(objective, share)

        terms: LossTerms = {}
        learning_rate = rate
        for remaining in range(n_updates, 0, -1):
            planner = self.planner if self.planner and self.planner.takes_turn(rehearsed) else None
            batch = None if planner else self._next_batch(objective, size, share, remaining)
            if progress.n_updates % settings.calibration_interval == 0:
                self._calibrate(objective, share)
            due = tau if (progress.n_updates + 1) % settings.target_update_interval == 0 else 0.0
            if planner:
                batch, (learning_rate, *taus) = planner.imagine(size), planner.rates(rate, due)
            else:
                batch = batch and self.centring(batch)
                learning_rate, taus = rate, [due, settings.advantage_tau(due, progress.n_updates)]
            current = planner.rehearsal if planner else objective
            current.before_update(policy, progress, learning_rate)
            for group in policy.optimizer.param_groups:
                group["lr"] = learning_rate
            assert batch is not None
            terms = self.updater(current, batch, *taus)
            if planner:
                planner.audition()
            progress.n_updates += 1
            progress.demonstrated |= store_of(replay.buffer) is not None
            if batch.rows is not None:
                if TD_ERRORS not in terms:
                    raise ValueError(f"{type(objective).__name__} gives no td_errors. Pass prioritized_replay=False.")
                rows.report_errors(replay.buffer, batch.rows.cpu().numpy(), terms.pop(TD_ERRORS).cpu().numpy()[:, 0])
        return self._metrics(terms, learning_rate)

    def _calibrate(self, objective: Objective, share: float) -> None:
        sample = self.replay.sample(self.settings.calibration_size, share, n_steps=1)
        self.centring.calibrate(sample.rewards)
        objective.calibrate(self.centring(sample), self.policy)
        if self.planner:
            self.planner.revive(sample.observations)
        self.policy.configure(self.settings)  # a temperature follows the rewards' scale

    def _next_batch(self, objective: Objective, size: int, share: float, n_wanted: int) -> Batch:
        """One of several batches drawn together: a draw costs about the same for one as for ten."""
        if not self._drawn or self._drawn_for != (objective, size, share):
            settings, buffer = self.settings, self.replay.buffer
            if settings.train_freq.unit == TrainFrequencyUnit.STEP:
                n_wanted = max(n_wanted, settings.sampling_delay // (buffer.n_envs * settings.train_freq.frequency))
            most = settings.sampling_limit // (size * spaces.flatdim(buffer.observation_space))
            n_batches = max(1, min(n_wanted, most))
            self._drawn = objective.draw(self.replay, self.progress, n_batches * size, share).deal(n_batches)
            self._drawn_for = objective, size, share
        return self._drawn.pop()

    def _metrics(self, terms: LossTerms, learning_rate: float) -> dict[str, float]:
        metrics = {name: term.item() for name, term in terms.items()}
        if not math.isfinite(loss := sum(metrics.values())):
            raise FloatingPointError(DIVERGED)
        scale = self.policy.q_net.reward_scale.item()
        metrics.update(loss=loss, reward_scale=scale, learning_rate=learning_rate)
        if self.planner and self.planner.machine:
            metrics.update(model_error=float(self.planner.machine.error), model_trust=self.planner.trust)
        if (temperature := self.settings.temperature(scale)) is not None:
            metrics["ent_coef"] = temperature * scale
        return metrics
