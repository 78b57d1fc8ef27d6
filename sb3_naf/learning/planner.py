"""Keeps a model of the machine fitted to the data, and says how far to rely on it."""

import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_naf.dynamics.changes import has_changed
from sb3_naf.dynamics.machine import Machine
from sb3_naf.dynamics.rewards import check_reward
from sb3_naf.dynamics.starts import N_REACHED, Starts, find_starts
from sb3_naf.dynamics.transitions import Memory, Transitions
from sb3_naf.learning.auditions import hold_audition
from sb3_naf.learning.choices import ChoiceRehearsal
from sb3_naf.learning.planning import PlanningSettings
from sb3_naf.learning.progress import Progress
from sb3_naf.learning.rehearsal import Rehearsal
from sb3_naf.learning.units import Units
from sb3_naf.networks.policies import QPolicy
from sb3_naf.replay import rows
from sb3_naf.replay.batch import Batch
from sb3_naf.replay.sampler import Replay
from sb3_naf.storage.migrations import migrated_machine


@dataclass
class Knowledge:
    """
    What a planner has learnt, and where it stands.

    :param machine: The model's state dict
    :param memory: How many steps back it looks, if that is more than the policy does
    :param fingerprint: Of the rows that it was fitted to
    :param errors: Those of its last few fits
    :param reached: Where the last imagined episodes left off
    :param n_logged: The logged rows that there were when it was fitted
    :param n_live: The live ones
    :param fitted_step: The step at which it was
    :param fitted_update: The update
    :param n_rehearsals: The updates on imagined episodes so far
    :param owed_updates: The fraction of an update that is due
    :param owed_rehearsals: The fraction of a rehearsal
    :param changed_step: The step after which the machine has been as it is now, or 0 if it has never changed
    :param watched_step: The step at which that was last checked
    """

    machine: dict[str, np.ndarray] | None = None
    memory: int = 0
    fingerprint: int = 0
    errors: list[float] = field(default_factory=list)
    reached: np.ndarray | None = None
    n_logged: int = 0
    n_live: int = 0
    fitted_step: int = 0
    fitted_update: int = 0
    n_rehearsals: int = 0
    owed_updates: float = 0.0
    owed_rehearsals: float = 0.0
    changed_step: int = 0
    watched_step: int = 0


class Planner:
    """The side of a learner that uses the model."""

    def __init__(self, policy: QPolicy, replay: Replay, progress: Progress, knowledge: Knowledge):
        self.replay, self.progress, self.knowledge = replay, progress, knowledge
        self.settings: PlanningSettings = replay.settings  # type: ignore[assignment]
        self.units = Units(policy, replay.normalizer, self.settings.reward_fn)
        self.rehearsal = (ChoiceRehearsal if self.units.sizes else Rehearsal)(self.settings)
        self._machine: Machine | None = None
        self._state: dict[str, np.ndarray] | None = None
        # They come from the data, so they are found again after that has been replaced.
        self._starts: Starts | None = None
        self._log = replay.demonstrations

    @property
    def machine(self) -> Machine | None:
        """That of ``knowledge``, which a checkpoint or a training process may replace. None before the first fit."""
        if self._state is not (state := self.knowledge.machine):
            self._machine, self._state, self._starts = self._new_machine(self.knowledge.memory), state, None
            own = self._machine.state_dict()
            tensors = migrated_machine({name: th.tensor(value) for name, value in (state or {}).items()}, own)
            # It lacks a reward if reward_fn has been taken away since.
            if all(name in tensors and tensors[name].shape == tensor.shape for name, tensor in own.items()):
                self._machine.load_state_dict(tensors, strict=False)
            else:
                self._machine = None
        return self._machine

    def _new_machine(self, memory: int) -> Machine:
        return self.units.new_machine(self.settings.modelling, memory)

    def take_over(self, earlier: "Planner") -> None:
        """Spare a fit, if nothing that it depends on has changed."""
        same_data = earlier.replay.buffer is self.replay.buffer and earlier.knowledge is self.knowledge
        if same_data and earlier.settings.reward_fn is self.settings.reward_fn and self.machine and earlier.machine:
            self._starts, self._log = earlier._starts, earlier._log

    @property
    def trust(self) -> float:
        """From 1 to 0: the share of learning that goes through the model."""
        if self.machine is None:
            return 1.0
        if self.units.sizes and self.machine.unexplained > self.settings.choosing.most_unexplained:
            return 0.0
        plan, known = self.settings.planning, self.knowledge
        n_live = known.n_live * (self.settings.choosing.live_weight if self.units.sizes else 1)
        doubt = float(self.machine.error) * (min(known.n_logged, plan.most_logged) + n_live)
        return float(np.clip((plan.no_trust - doubt) / (plan.no_trust - plan.full_trust), 0, 1))

    @property
    def is_ready(self) -> bool:
        """Whether there are enough rows to rehearse on."""
        known, n_rows = self.knowledge, sum(self._counts())
        needed = min(known.n_logged + known.n_live, self.settings.planning.relearning_rows)
        return n_rows >= max(self.settings.planning.first_rows * self.units.n_inputs + 2, needed)

    def refresh(self) -> None:
        """Fit the model, if that is due."""
        self._watch()
        if self.machine is None or self.replay.demonstrations is not self._log:
            self._starts, self._log = None, self.replay.demonstrations
        if self.is_ready and (self._starts is None or self._is_stale()):
            self._fit()

    def _is_stale(self) -> bool:
        plan, known, progress = self.settings.planning, self.knowledge, self.progress
        wait = (
            min(plan.growth * known.n_live, plan.most_new_steps)
            if self.trust
            else plan.distrusted_growth * known.n_live
        )
        has_steps = progress.n_steps - known.fitted_step >= max(wait, plan.least_new_steps)
        return has_steps and progress.n_updates - known.fitted_update >= plan.least_new_updates

    def _fit(self) -> None:
        plan, modelling, known = self.settings.planning, self.settings.modelling, self.knowledge
        steps = self._recorded().without_glitches(modelling.wild)
        machine = self.machine or self._new_machine(known.memory)
        if machine.reward_fn is not None:
            check_reward(machine.reward_fn, steps, modelling)
        # A model that was saved in an offline phase goes on exactly where it was.
        fingerprint = zlib.crc32(b"".join(column.numpy().tobytes() for column in steps))
        if self.machine is None or fingerprint != known.fingerprint:
            machine = self._fitted(machine, steps)
            known.memory = machine.memory.length
            known.machine = self._state = {name: tensor.numpy().copy() for name, tensor in machine.state_dict().items()}
            known.errors = [*known.errors, float(machine.error)][-self.settings.changes.n_errors :]
            known.fingerprint, known.reached, self._machine = fingerprint, None, machine
        self._starts = find_starts(
            machine, steps.remembering(machine.memory), plan.other_starts, plan.start_spread, plan.reached_weight
        )
        if known.reached is not None:
            self._starts.states[:N_REACHED] = th.tensor(known.reached)
        known.n_logged, known.n_live = self._counts()
        known.fitted_step, known.fitted_update = self.progress.n_steps, self.progress.n_updates

    def _fitted(self, machine: Machine, steps: Transitions) -> Machine:
        """That machine, or one with a longer memory if its errors call for that."""
        remembered = steps.remembering(machine.memory)
        machine.fit(remembered)
        length, plan = machine.useful_memory(remembered), self.settings.planning
        if length <= max(machine.memory[:2]) or len((longer := self._new_machine(length)).low) > plan.most_states:
            return machine
        longer.fit(steps.remembering(longer.memory))
        return longer

    def situations(self, view: Any) -> th.Tensor:
        """The model's state of each environment, given what the policy now sees of them."""
        now = self.units.flat(view)
        if not self._memory.width(self.units.n_actions):
            return now
        if not self.replay.has_online:
            zeros, central = now.new_zeros(len(now)), now.new_zeros(len(now), self.units.n_actions)
            return Transitions(now, central, zeros, now, zeros + 1, zeros > 0).remembering(self._memory).states
        # The last step's past stands, since a plant's pipe is no emptier for a reading that has moved on.
        return th.cat((now, self._newest(1).next_states[:, now.shape[1] :]), 1)

    @property
    def _memory(self) -> Memory:
        assert self.machine is not None
        return self.machine.memory

    def _newest(self, n_steps: int) -> Transitions:
        """Each environment's last steps, with the past that the model looks at."""
        buffer = self.replay.buffer
        n_each = min(n_steps + self._memory.length, buffer.size())
        n_rows = n_each * buffer.n_envs
        steps = self._transitions(rows.in_order(buffer, 2 * n_rows, n_rows, 0, n_rows)).remembering(self._memory)
        return steps.take(th.arange(n_rows) % n_each >= n_each - n_steps)

    def _recorded(self) -> Transitions:
        plan, buffer = self.settings.planning, self.replay.buffer
        return self._transitions(rows.in_order(buffer, plan.most_rows, plan.stretch, *self._counts()))

    def _transitions(self, chosen: rows.Rows) -> Transitions:
        return self.units.transitions(rows.gather(self.replay.buffer, chosen, 1, 1.0, None))

    def _counts(self) -> tuple[int, int]:
        """The logged and the live rows that show the machine as it is now."""
        replay, changed = self.replay, self.knowledge.changed_step
        if changed:
            return 0, min(replay.n_online, self.progress.n_steps - changed)
        return len(replay.demonstrations or ()), replay.n_online

    def _watch(self) -> None:
        """If the machine no longer does what a trusted model says, start again from its newest steps."""
        known, n_steps, changes = self.knowledge, self.progress.n_steps, self.settings.changes
        window = max(changes.least_rows, self.units.n_inputs)
        if self.machine is None or self._starts is None or n_steps - known.watched_step < window // 4:
            return
        known.watched_step, (n_logged, n_live) = n_steps, self._counts()
        if n_live < window or n_logged + n_live < changes.least_windows * window or not self.trust:
            return
        newest = self._newest(-(-window // self.replay.buffer.n_envs))
        if has_changed(self.machine, min(known.errors, default=1.0), newest, self._recorded, changes):
            vars(known).update(vars(Knowledge(changed_step=n_steps - window, watched_step=n_steps)))

    @property
    def _age(self) -> int:
        """The steps since the machine last changed."""
        return self.progress.n_steps - self.knowledge.changed_step

    def effort(self, n_collected: int) -> float:
        """The rehearsals that a trusted model deserves after some new steps: many while steps are few."""
        plan = self.settings.planning
        each = min(plan.effort / max(self._age, 1), plan.effort_per_input * self.units.n_inputs)
        return max(each * n_collected, plan.least_effort)

    def whole_updates(self, n_updates: float) -> int:
        """The updates to make now, when that many more are due. The fraction waits."""
        whole, self.knowledge.owed_updates = divmod(self.knowledge.owed_updates + n_updates, 1)
        return int(whole)

    def takes_turn(self, share: float) -> bool:
        """Whether the next update is a rehearsal, if that share of them are."""
        whole, self.knowledge.owed_rehearsals = divmod(self.knowledge.owed_rehearsals + share, 1)
        return whole > 0

    def rates(self, learning_rate: float, tau: float) -> tuple[float, float, float]:
        """A rehearsal's learning rate, and the taus of V and of the advantage, from those of other updates."""
        settings, plan = self.settings, self.settings.planning
        slowing = 1 + self._age / plan.boost_half_life
        boost = max(plan.boost / slowing, 1.0) if settings.boosts_rate else 1.0
        if not settings.tau_is_per_step:
            return boost * learning_rate, tau, tau
        span = plan.averaged_share * (self.knowledge.n_logged + self.knowledge.n_live)
        value, advantage = (1 / min(max(span, least), most) for least, most in (plan.value_span, plan.advantage_span))
        return boost * learning_rate, value, 0.0 if self._holds_auditions else advantage

    @th.no_grad()
    def revive(self, observations: PyTorchObs) -> None:
        """
        An early model's wild returns can turn all of V's units on, and their fall can silence them all. V would stay
        linear, or constant, for good.
        """
        policy, plan = self.units.policy, self.settings.planning
        if (trunk := policy.q_net.value_net) is None:
            return
        features = policy.q_net.features(observations)
        if self.trust == 1:
            trunk.revive(features, plan.least_alive, 1.0)
        elif trunk.revive(features, plan.least_bending, plan.most_firing):
            policy.q_net_target.get_submodule("value_net").load_state_dict(trunk.state_dict())

    @th.no_grad()
    def forget_guessed_values(self) -> None:
        """
        Shrink V if the log's episodes were cut off well within the discount's horizon. It then rests on its own guesses
        of what came after, and rehearsals would climb their errors for longer than they last.
        """
        log, policy = self.replay.demonstrations, self.units.policy
        assert log is not None
        n_cut = int(log.truncated.sum())
        seen = (1 - self.settings.gamma) * len(log) / n_cut if n_cut else 1.0
        # The target follows within a few dozen rehearsals.
        if policy.q_net.value_net is not None and seen < 1:
            policy.q_net.value_net.scale_output(seen**2)

    @property
    def _holds_auditions(self) -> bool:
        """Whether the acting choices stand still between auditions. A tau of the user's is obeyed."""
        policy = self.units.policy
        stands_alone = policy.act_with_target and policy.q_net.value_net is not None
        return bool(self.units.sizes) and stands_alone and self.settings.tau_is_per_step

    def audition(self) -> None:
        """After a rehearsal, if that is due: let the trained choices act, unless the acting ones do better."""
        n_rehearsals, interval = self.knowledge.n_rehearsals, self.settings.choosing.audition_interval
        # The first few are held at each power of two, since an untrained policy is nothing to keep.
        is_due = n_rehearsals % interval == 0 or (n_rehearsals < interval and n_rehearsals.bit_count() == 1)
        if is_due and self._holds_auditions:
            assert self.machine is not None and self._starts is not None
            hold_audition(self.machine, self._starts, self.units, self.settings.choosing)

    def imagine(self, size: int) -> Batch:
        """The batch of one rehearsal."""
        assert self.machine is not None and self._starts is not None
        known, half_life = self.knowledge, self.settings.planning.hold_half_life
        known.n_rehearsals += 1
        hold = half_life / (half_life + known.n_live) if known.n_logged else 0.0
        batch = self.rehearsal.imagine(self.machine, self._starts, self.units, size, hold)
        known.reached = self._starts.states[:N_REACHED].numpy()
        return batch
