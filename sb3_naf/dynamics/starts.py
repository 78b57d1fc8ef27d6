"""The states that imagined episodes start from."""

from typing import NamedTuple

import torch as th

from sb3_naf.dynamics.machine import Machine
from sb3_naf.dynamics.regression import Regression
from sb3_naf.dynamics.settings import Modelling
from sb3_naf.dynamics.transitions import Transitions, spaced

#: The first so many starts are where imagined episodes left off. V would else be trusted where it was never trained.
N_REACHED = 256


class Support:
    """Tells states that are like the data's from new ones. It reads as many of their entries as ``steps`` have."""

    def __init__(self, steps: Transitions, settings: Modelling, most_rows: int = 1024):
        rows = spaced(len(steps.states), most_rows)
        self.states, folds = steps.states[rows].float(), steps.folds(settings.n_folds)[rows]
        apart = th.cdist(self.states, self.states).masked_fill(folds == folds[:, None], th.inf)
        self.reach = (settings.novelty * apart.amin(1).quantile(0.9, interpolation="lower")).clamp(
            min=settings.least_reach
        )
        self.states = self.states.unique(dim=0)
        low, high = th.cat((steps.states, steps.next_states)).float().aminmax(dim=0)
        self.low, self.high = low - settings.least_reach, high + settings.least_reach

    def is_new(self, states: th.Tensor) -> th.Tensor:
        """By the distance to the nearest."""
        return th.cdist(states[:, : len(self.low)], self.states).amin(1) > self.reach

    def is_outside(self, states: th.Tensor) -> th.Tensor:
        """By each entry's range, which is quicker."""
        states = states[..., : len(self.low)]
        return ((states < self.low) | (states > self.high)).any(-1)


class Starts(NamedTuple):
    """
    Standardised states, one a row: those seen, and others around them. A policy must also serve set points that the
    data lacks, by the model where that is sure, and else as the old controller would.

    :param anchors: What the old controller did there, or would do
    :param is_anchored: Whether that is known
    :param is_sure: Whether the model can judge actions there
    :param chances: How often to start there, in any unit
    :param is_first: Whether an episode began there, or a stretch of one that the model was fitted to
    :param support: That of the data
    """

    states: th.Tensor
    anchors: th.Tensor
    is_anchored: th.Tensor
    is_sure: th.Tensor
    chances: th.Tensor
    is_first: th.Tensor
    support: Support

    def take(self, rows: th.Tensor) -> "Starts":
        return self._replace(**{name: getattr(self, name)[rows] for name in self._fields[:-1]})

    def choose(self, n_rows: int, hold: float) -> th.Tensor:
        """Rows at random. Those that were reached, or where the old controller is copied, fade with ``hold``."""
        chances = self.chances.where(self.is_sure, hold * self.chances)
        chances[:N_REACHED] *= hold
        return th.multinomial(chances, n_rows, True)

    def beginnings(self, n_rows: int, spread: float, generator: th.Generator | None = None) -> th.Tensor:
        """States around those where episodes began. The next will not begin just where an earlier one did."""
        firsts = self.states[self.is_first]
        firsts = firsts[th.randint(len(firsts), (n_rows,), generator=generator)]
        return firsts + spread * th.randn(firsts.shape, generator=generator)

    def go_on_from(self, states: th.Tensor) -> None:
        """Let some of the states that imagined episodes have reached replace earlier ones."""
        self.states[th.randint(N_REACHED, (len(states),))] = states


@th.no_grad()
def find_starts(machine: Machine, steps: Transitions, n_others: int, spread: float, reached_weight: float) -> Starts:
    """
    :param steps: What the machine was fitted to
    :param n_others: The number of states to try around theirs
    :param reached_weight: How much more often to go on with an imagined episode than to start from a state seen
    :param spread: The largest deviation of those from a state that was seen
    """
    steps, settings, generator = machine.standardised(steps), machine.settings, th.Generator().manual_seed(0)
    states, actions, n_seen = steps.states.float(), steps.actions.float(), len(steps.states)
    shown = slice(states.shape[1] - machine.memory.width(actions.shape[1]))
    visible = steps._replace(states=steps.states[:, shown], next_states=steps.next_states[:, shown])
    support, has_log = Support(visible, settings), bool(steps.logged.any())
    can_judge = not has_log or _can_judge(machine, steps, generator)
    chances = th.full((n_seen,), 1 / n_seen)
    seen = states, actions, steps.logged, th.full((n_seen,), can_judge), chances, ~steps.follows()

    near = th.randint(n_seen, (n_others,), generator=generator)
    offsets = th.randn(n_others, states.shape[1], generator=generator) * th.rand(n_others, 1, generator=generator)
    others = (states[near] + spread * offsets).clamp(*machine.bounds())
    is_new, is_sure = support.is_new(others), machine.doubt(others, actions[near]) < settings.sure
    # With no log to start from, they are what leads a policy past the edge of the states that it has seen.
    is_sure &= can_judge and not (has_log and machine.changes.curvature() >= settings.most_curvature)
    if machine.reward_fn is None:
        # A reward that was fitted at a few set points is wrong at others, and does not know it.
        is_sure &= ~is_new
    anchors, is_anchored = th.zeros_like(actions[near]), th.zeros_like(is_sure)
    if has_log and not (can_judge and _is_hard_to_copy(machine)):
        anchors, is_anchored = _old_actions(visible.take(steps.logged), others[:, shown], machine)
    is_anchored &= (is_new | (not can_judge)) & ~is_sure
    tried = others, anchors, is_anchored, is_sure, (is_sure | is_anchored) / n_others, th.zeros_like(is_sure)
    reached = Starts(*seen, support).take(th.randint(n_seen, (N_REACHED,), generator=generator))
    reached.is_anchored.fill_(False), reached.is_first.fill_(False)
    reached.chances.fill_(can_judge * reached_weight / N_REACHED)
    return Starts._make((*(th.cat(columns) for columns in zip(reached[:-1], seen, tried, strict=True)), support))


def _is_hard_to_copy(machine: Machine) -> bool:
    """No plane gives a choice, nor what a controller with an integral did on a machine that has a hidden past."""
    return bool(machine.sizes) or machine.memory.length > machine.memory.shown


def _can_judge(machine: Machine, steps: Transitions, generator: th.Generator) -> bool:
    """Whether the data says enough about other actions, and about their rewards, to leave a log's controller at all."""
    if machine.sizes:  # Each choice is weighed against its own doubt.
        return True
    settings, some = machine.settings, steps.take(spaced(len(steps.states), machine.settings.test_rows))
    others = (some.actions + settings.other_action * th.randn(some.actions.shape, generator=generator)).clamp(-1, 1)
    # A timid controller's steps are tiny, so the doubt is measured by the other actions' effect if that is larger.
    effect = (machine.drawn_changes(some.states, others) - machine.drawn_changes(some.states, some.actions)).mean(0)
    if machine.doubt(some.states, others).median() > settings.most_doubt * max(float(effect.abs().mean()), 1):
        return False
    is_guessing = machine.reward_fn is None and int((~steps.logged).sum()) < settings.set_point_patience
    return _is_hard_to_copy(machine) or not (is_guessing and machine.few_set_points(steps.states) > 1)


def _old_actions(log: Transitions, states: th.Tensor, machine: Machine) -> tuple[th.Tensor, th.Tensor]:
    """What a log's controller would do in some states, and whether the log shows that."""
    settings = machine.settings
    law = Regression([0] * states.shape[1], log.actions.shape[1], settings.most_variance, settings)
    law.fit(log.states, machine.action.forward(log.actions), log.folds(settings.n_folds), log.follows())
    # However unsure, a plane beats the guess of a network that has seen no such state.
    is_shown = th.full((len(states),), law.curvature() < settings.most_curvature)
    return machine.action.undo(law.best()(states[None])[0]).clamp(-1, 1).float(), is_shown
