import dataclasses
import pickle

import numpy as np
import pytest
from gymnasium import spaces

from sb3_naf.demonstrations import Demonstrations
from tests.demonstrations.helpers import IMAGE, TORQUE, VECTOR, assert_same, random_demos

FIELDS = {
    "observation_space": spaces.Box(0, 9, (1,)),
    "action_space": spaces.Discrete(2, start=5),
    "states": [[0], [1], [2], [7], [8]],
    "actions": [5, 6, 5],
    "rewards": [1, 2, 4],
    "terminated": [0, 1, 0],
    "truncated": [0, 0, 1],
}


def test_transitions_do_not_cross_episodes():
    demos = Demonstrations(**FIELDS)
    assert (len(demos), demos.n_episodes) == (3, 2)
    assert demos.observations.tolist() == [[0], [1], [7]]
    assert demos.next_observations.tolist() == [[1], [2], [8]]
    assert demos.actions.tolist() == [5, 6, 5]
    assert demos.episode_returns.tolist() == [3, 4]
    assert demos.episode_lengths.tolist() == [2, 1]
    assert demos.states.dtype == np.float32


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"states": [[0], [1], [2], [np.nan], [8]]}, "episode 1, step 0: observation is nan"),
        ({"states": [[0], [1], [2], [7]]}, "expected 5 rows of observation, found 4"),
        ({"states": np.zeros((5, 2))}, r"shape \(2,\), the environment's has \(1,\)"),
        ({"actions": [5, 0, 5]}, "episode 0, step 1: action is 0, which is not in Discrete"),
        ({"actions": [5, 5, 5.5]}, "episode 1, step 0: action is 5.5"),
        ({"actions": ["a", "b", "c"]}, "must be numbers"),
        ({"action_space": TORQUE}, "episode 0, step 0: action is 5.0, outside"),
        ({"rewards": [1, 1e39, 4]}, "episode 0, step 1: reward is 1e"),
        ({"truncated": [0, 1, 1]}, "Transition 1 is both"),
        ({"truncated": [0, 0, 0]}, "last transition ends no episode"),
        ({"terminated": [], "truncated": []}, "at least one transition"),
        ({"observation_space": spaces.Tuple([VECTOR])}, "cannot hold Tuple"),
    ],
)
def test_invalid_fields_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        Demonstrations(**FIELDS | change)


def test_is_immutable_and_picklable():
    demos = random_demos()
    with pytest.raises(dataclasses.FrozenInstanceError):
        demos.rewards = None
    with pytest.raises(ValueError, match="read-only"):
        demos.states[0] = 0
    assert_same(pickle.loads(pickle.dumps(demos)), demos)


def test_fitting_moves_channels_without_a_copy():
    demos = random_demos(spaces.Dict(camera=IMAGE, joints=VECTOR))
    assert demos.fitted_to(demos.observation_space, TORQUE) is demos
    fitted = demos.fitted_to(spaces.Dict(camera=spaces.Box(0, 255, (3, 8, 6), np.uint8), joints=VECTOR), TORQUE)
    np.testing.assert_array_equal(fitted.states["camera"], demos.states["camera"].transpose(0, 3, 1, 2))
    assert all(np.shares_memory(fitted.states[key], demos.states[key]) for key in demos.states)
    assert_same(fitted.fitted_to(demos.observation_space, TORQUE), demos)


@pytest.mark.parametrize(
    ("observation_space", "action_space", "message"),
    [
        (spaces.Box(0, 255, (12, 8, 6), np.uint8), TORQUE, "stacked frames"),
        (spaces.Dict(camera=IMAGE), TORQUE, "plain arrays"),
        (IMAGE, spaces.Box(-2, 2, (1,)), "actions are in"),
    ],
)
def test_fitting_to_other_spaces_is_refused(observation_space, action_space, message):
    with pytest.raises(ValueError, match=message):
        random_demos(IMAGE).fitted_to(observation_space, action_space)


def test_a_pickle_from_before_reports_opens():
    demos = random_demos()
    del vars(demos)["report"]
    old = pickle.loads(pickle.dumps(demos))
    assert not old.report and sum(map(len, old.split(0.5))) == len(demos)


@pytest.mark.parametrize("fraction", [0.05, 0.15, 0.2, 0.5])
@pytest.mark.parametrize("lengths", [[200], [195, 5]])
def test_one_long_run_is_split_into_stretches(fraction, lengths):
    demos = random_demos(lengths=lengths, terminal=[True] * len(lengths))
    rest, held_out = demos.split(fraction)

    def transitions(*parts):
        columns = [[p.observations, p.actions, p.rewards, p.next_observations, p.terminated] for p in parts]
        return sorted(np.vstack([np.column_stack(part) for part in columns]).tolist())

    assert transitions(rest, held_out) == transitions(demos)
    assert len(held_out) == pytest.approx(200 * fraction, abs=3)
    assert held_out.n_episodes <= 6
