"""The model of a machine: what a step does, earns and ends, and how sure of that it is."""

from collections.abc import Sequence
from typing import NamedTuple

import torch as th
from torch import nn

from sb3_naf.dynamics import ending
from sb3_naf.dynamics.delays import useful_history
from sb3_naf.dynamics.prizes import Prizes, no_table, table_of
from sb3_naf.dynamics.regression import Functions, Regression
from sb3_naf.dynamics.rewards import FittedDraws, FittedReward, KnownReward, RewardFunction
from sb3_naf.dynamics.settings import Modelling
from sb3_naf.dynamics.transitions import Memory, Scale, Transitions, spaced

NO_MEMORY = Memory(0, 0, 0)


class Worlds(NamedTuple):
    """
    Several machines that fit the data, in float32. Each steps its own rows, so all is shaped (worlds, rows, ...).
    States and rewards are standardised, and actions lie in [-1, 1].
    """

    changes: Functions
    reward: FittedDraws | KnownReward
    ending: th.Tensor | None
    #: The offset and the gain that standardise an action.
    action: tuple[th.Tensor, th.Tensor]
    bounds: tuple[th.Tensor, th.Tensor]
    prizes: Prizes | None

    def step(self, states: th.Tensor, actions: th.Tensor, disturbances: th.Tensor | float = 0.0) -> th.Tensor:
        inputs = th.cat((states, th.addcmul(self.action[0], actions, self.action[1])), -1)
        return (self.changes(inputs) + (states + disturbances)).clamp(*self.bounds)

    def outcome(
        self, states: th.Tensor, actions: th.Tensor, next_states: th.Tensor, ended: th.Tensor | None = None
    ) -> tuple[th.Tensor, th.Tensor]:
        """The expected reward of each step, and the chance that it ends the episode, unless ``ended`` says."""
        actions = th.addcmul(self.action[0], actions, self.action[1])
        rewards, bonus = self.reward(states, actions, next_states, self.ending is not None)
        if self.ending is None:
            return rewards, th.zeros_like(rewards)
        ended = (ending.features(next_states, rewards) @ self.ending).sigmoid() if ended is None else ended
        if self.prizes is not None:
            rewards, bonus = self.prizes(next_states)
        return rewards + ended * bonus, ended


class Replayed(NamedTuple):
    """What a model predicts from some steps' first states and actions alone. All is shaped (time, starts, ...)."""

    rows: th.Tensor
    inside: th.Tensor
    states: th.Tensor
    rewards: th.Tensor


class Machine(nn.Module):
    """
    It lives on the CPU, and its state dict is all that it has learnt.

    :param low: The least value of each reading
    :param high: The greatest
    :param reward_fn: The reward, if it is known
    :param memory: The past that its states hold. All its methods take steps that are ``remembering`` that.
    :param sizes: If the actions are discrete, the choices of each factor. An action then marks one of each with 1.
    """

    is_set: th.Tensor
    read: th.Tensor
    ending: th.Tensor
    end_rate: th.Tensor
    prize_table: th.Tensor
    unexplained: th.Tensor
    error: th.Tensor

    def __init__(
        self,
        low: th.Tensor,
        high: th.Tensor,
        n_actions: int,
        reward_fn: RewardFunction | None,
        settings: Modelling,
        memory: Memory = NO_MEMORY,
        sizes: Sequence[int] = (),
    ):
        super().__init__()
        self.low, self.high, self.reward_fn, self.settings = low, high, reward_fn, settings
        self.memory, self.sizes, n_states = memory, sizes, len(low)
        self.state, self.action, self.change, self.reward = (Scale(n) for n in (n_states, n_actions, n_states, 1))
        self.changes = Regression([0] * (n_states + n_actions), n_states, settings.most_variance, settings)
        # Like the user's function, a fitted reward reads no memory.
        n_shown = n_states - memory.width(n_actions)
        self.fitted_reward = FittedReward(n_shown, n_actions, settings) if reward_fn is None else None
        #: The entries that are set from outside, which the model takes to stay as they are.
        self.register_buffer("is_set", th.zeros(n_states, dtype=th.bool))
        #: The entries of a step that a known reward depends on.
        self.register_buffer("read", th.ones(2 * n_states + n_actions, dtype=th.bool))
        self.register_buffer("ending", ending.features(th.zeros(n_states), th.zeros(1)).zero_()[:, None])
        #: The share of the steps that ended an episode.
        self.register_buffer("end_rate", th.zeros(()))
        self.register_buffer("prize_table", no_table(n_states))
        #: The share that the model takes for outliers.
        self.register_buffer("unexplained", th.zeros(()))
        #: The mean error over ``test_steps`` on held-out episodes: of the readings or the reward, whichever is worse.
        self.register_buffer("error", th.ones(()))

    @th.no_grad()
    def fit(self, steps: Transitions) -> None:
        """Fit steps that have no glitches."""
        settings = self.settings
        self.state.fit(th.cat((steps.states, steps.next_states)), 1.0)
        self.action.fit(steps.actions, 1.0)
        self.reward.fit(steps.rewards[:, None], 1e-6 * float(steps.rewards[0].abs()) or 1e-12)
        steps, folds, follows = self.standardised(steps), steps.folds(settings.n_folds), steps.follows()
        scaled = steps._replace(actions=self.action.forward(steps.actions))
        inputs, changes = th.cat((scaled.states, scaled.actions), 1), steps.next_states - steps.states
        self.is_set = _set_from_outside(inputs, changes, settings)
        outputs = self.change.fit(changes * ~self.is_set, 1e-9)
        resolution = changes.abs().where(changes != 0, th.inf).amin(0).nan_to_num(posinf=0) * ~self.is_set
        held_out, weights = self.changes.fit(inputs, outputs, folds, follows, resolution / self.change.unit)
        self.unexplained = (weights < 0.5).float().mean()

        if self.fitted_reward is None:
            reward: FittedDraws | KnownReward = self._known_reward(scaled)
        else:
            # The reward goes with where the machine went, and not with a reading that lagged or a set point's jump.
            expected = self._worlds(self.changes.best(), None).step(*(x[None].float() for x in steps[:2]))[0].double()
            reached = expected.lerp(steps.next_states, weights * ~self.is_set)
            reward = self.fitted_reward.fit(scaled._replace(next_states=reached), folds, follows)
        self._fit_ending(scaled)
        replayed = self.replay(self._worlds(held_out, reward), steps, folds)
        state_error = (replayed.states - steps.next_states[replayed.rows])[replayed.inside].abs().mean()
        reward_error = (replayed.rewards - steps.rewards[replayed.rows])[replayed.inside].abs().mean()
        self.error = th.maximum(state_error, reward_error).float()

    def standardised(self, steps: Transitions) -> Transitions:
        """Steps in the units of ``Worlds``."""
        states, next_states = self.state.forward(steps.states), self.state.forward(steps.next_states)
        return steps._replace(states=states, rewards=self.reward.forward(steps.rewards), next_states=next_states)

    @property
    def noise(self) -> th.Tensor:
        """The deviation of what no model of the readings could predict, standardised."""
        return (self.changes.noise.sqrt() * self.change.unit).float()

    def best(self, n_worlds: int = 1) -> Worlds:
        """Copies of the most likely machine."""
        reward = None if self.fitted_reward is None else self.fitted_reward.best(n_worlds)
        return self._worlds(self.changes.best(n_worlds), reward)

    def draw(self, n_worlds: int, generator: th.Generator | None = None) -> Worlds:
        """An even number of machines from the posterior."""
        changes = self.changes.draw(n_worlds, generator)
        reward = None if self.fitted_reward is None else self.fitted_reward.draw(n_worlds, generator)
        return self._worlds(changes, reward)

    def drawn_changes(self, states: th.Tensor, actions: th.Tensor, n_worlds: int = 16) -> th.Tensor:
        """Each standardised state's change in the same worlds every time, in units of the changes' deviation."""
        inputs = th.cat((states, self.action.forward(actions)), -1).float().expand(n_worlds, -1, -1)
        return self.changes.draw(n_worlds, th.Generator().manual_seed(0))(inputs)

    def doubt(self, states: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """How far the worlds differ on those changes."""
        return self.drawn_changes(states, actions).std(0).mean(-1)

    @th.no_grad()
    def forecast(self, states: th.Tensor, actions: th.Tensor, n_worlds: int = 32) -> tuple[th.Tensor, th.Tensor]:
        """The next readings' means and deviations, noise included, for rows of readings in the machine's units."""
        start = (x.float().expand(n_worlds, -1, -1) for x in (self.state.forward(states), actions))
        variance, mean = th.var_mean(self.draw(n_worlds, th.Generator().manual_seed(0)).step(*start), 0)
        return self.state.undo(mean.double()), (variance + self.noise.square()).sqrt() * self.state.unit

    def replay(
        self, worlds: Worlds, steps: Transitions, chosen: th.Tensor, firsts: th.Tensor | None = None, length: int = 0
    ) -> Replayed:
        """
        Predict stretches of standardised steps from their actions. Entries that are set from outside follow the data.

        :param chosen: For each row, the world that predicts from it
        :param firsts: The rows to start from. By default they are evenly spaced, and ``length`` is ``test_steps``.
        """
        firsts = spaced(len(chosen), self.settings.test_rows) if firsts is None else firsts
        rows, inside = steps.windows(firsts, length or self.settings.test_steps)
        n_worlds, own = len(worlds.changes.weights), (chosen[firsts], th.arange(len(firsts)))
        states, all_states, all_rewards = steps.states[firsts].float().expand(n_worlds, -1, -1), [], []
        for now in rows:
            actions, ended = (
                x[now].float().expand(n_worlds, -1, -1) for x in (steps.actions, steps.terminated[:, None])
            )
            reached = worlds.step(states, actions)
            all_rewards.append(worlds.outcome(states, actions, reached, ended)[0][own][:, 0])
            states = reached.where(~self.is_set, steps.next_states[now].float())
            all_states.append(states[own])
        return Replayed(rows, inside, th.stack(all_states), th.stack(all_rewards))

    @th.no_grad()
    def useful_memory(self, steps: Transitions) -> int:
        """The length of memory that would explain much of the errors on some steps, or 0."""
        steps, newest = self.standardised(steps), slice(self.memory.n_readings or None)
        expected = self.best().step(steps.states[None].float(), steps.actions[None].float())[0]
        errors, changes = (((steps.next_states - x) * ~self.is_set)[:, newest] for x in (expected, steps.states))
        readings = steps._replace(states=steps.states[:, newest])
        return useful_history(readings, steps.follows(), errors, changes, self.settings)

    def few_set_points(self, states: th.Tensor) -> int:
        """The number of different set points among some states, or 0 if there are none, or enough to fit a curve."""
        values = states[:, self.is_set]
        n_seen = len(values.unique(dim=0)) if self.is_set.any() else 0
        return n_seen * (n_seen <= 2 * int((values != values[0]).any(0).sum()) + 1)

    def bounds(self) -> tuple[th.Tensor, th.Tensor]:
        """The least and the greatest standardised state."""
        limit = self.settings.state_limit
        return self.state.forward(self.low).clamp(-limit, 0).float(), self.state.forward(self.high).clamp(
            0, limit
        ).float()

    def _worlds(self, changes: Functions, reward: FittedDraws | KnownReward | None) -> Worlds:
        weights = changes.weights * self.change.unit.float()
        weights[:, len(changes.frequencies)] += self.change.mean.float()
        if reward is None and self.reward_fn is not None:
            reward = KnownReward(self.reward_fn, (self.state, self.action, self.reward), self.read, self.settings.nudge)
        action = (-self.action.mean / self.action.unit).float(), (1 / self.action.unit).float()
        ends = self.ending if self.ending.any() else None
        has_prizes = self.reward_fn is None and not self.prize_table[0, 0].isnan()
        paid = Prizes(self.prize_table) if has_prizes else None
        return Worlds(changes._replace(weights=weights), reward, ends, action, self.bounds(), paid)  # type: ignore[arg-type]

    def _known_reward(self, steps: Transitions) -> KnownReward:
        """The user's reward, after finding which entries it reads: each of those costs a call in every update."""
        self.read = th.ones_like(self.read)
        reward = self.best().reward
        assert isinstance(reward, KnownReward)
        rows = th.cat((steps.states, steps.actions, steps.next_states), 1)
        rows = rows[spaced(len(rows), self.settings.test_rows)]
        # Also away from the data, where a penalty may begin.
        rows = th.cat((rows, 3 * rows))
        self.read = (reward.nudged(rows) != reward.evaluate(rows, False)).any(1)
        return reward

    def _fit_ending(self, steps: Transitions) -> None:
        self.ending, self.end_rate = th.zeros_like(self.ending), steps.terminated.mean().float()
        self.prize_table = table_of(steps)
        if steps.terminated.any():
            if self.sizes:
                steps = _with_fixed_starts(steps)
            inputs = (column[None].float() for column in (steps.states, steps.actions, steps.next_states))
            rewards = self.best().reward(*inputs, False)[0][0]  # type: ignore[call-arg, arg-type]
            columns = ending.features(steps.next_states, rewards.double())
            self.ending = ending.fit(columns, steps.terminated[:, None], self.settings).float()


def _set_from_outside(inputs: th.Tensor, changes: th.Tensor, settings: Modelling) -> th.Tensor:
    n_jumps = (changes != 0).sum(0)
    is_rare = n_jumps < settings.set_point_share * len(changes)
    is_large = changes.abs().sum(0) >= settings.set_point_jump * n_jumps
    gram = inputs.T @ inputs + th.eye(inputs.shape[1])
    left = changes - inputs @ th.linalg.solve(gram, inputs.T @ changes)
    return is_rare & is_large & (left.square().sum(0) >= changes.square().sum(0) / 2)


def _with_fixed_starts(steps: Transitions) -> Transitions:
    """A choice can lead straight back to a grid's start, which is no end, though no step in a log may lead there."""
    firsts = steps.take(~steps.follows())
    _, which, counts = firsts.states.unique(dim=0, return_inverse=True, return_counts=True)
    firsts, ends = firsts.take(counts[which] > 1), steps.next_states[steps.terminated > 0].unique(dim=0)
    firsts = firsts.take(~(firsts.states[:, None] == ends).all(2).any(1))
    firsts = firsts._replace(next_states=firsts.states, terminated=0 * firsts.terminated)
    return Transitions(*map(th.cat, zip(steps, firsts, strict=True)))
