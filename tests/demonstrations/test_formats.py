"""The same episodes read the same from every format."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from sb3_naf.demonstrations import load_demonstrations
from tests.demonstrations.helpers import DATA, as_mapping, assert_same, copy_minari

MANIFEST = json.loads((DATA / "manifest.json").read_text())


def pendulum_reward(observations, actions, next_observations, terminated):
    angle = np.arctan2(observations[:, 1], observations[:, 0])
    return -(angle**2 + 0.1 * observations[:, 2] ** 2 + 0.001 * actions[:, 0] ** 2)


def load(name):
    if name.startswith("minari"):
        pytest.importorskip("minari")
    options = {} if MANIFEST[name]["rewards_stored"] else {"reward_fn": pendulum_reward}
    with TemporaryDirectory() as folder:
        path = copy_minari(DATA / name, Path(folder, "set")) if name.startswith("minari") else DATA / name
        return load_demonstrations(path, MANIFEST[name]["env_id"], **options)


@pytest.mark.parametrize("name", MANIFEST)
def test_counts_are_those_taken_while_recording(name):
    demos, true = load(name), MANIFEST[name]
    assert (demos.n_episodes, len(demos)) == (true["episodes"], true["transitions"])
    assert (demos.terminated.sum(), demos.truncated.sum()) == (true["terminations"], true["time_limit_ends"])
    assert demos.episode_returns.sum() == pytest.approx(true["reward_sum"], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("pendulum_noinfos", "pendulum_infos"),
        ("minari/pendulum/scripted-v0", "pendulum_infos"),
        ("cartpole_mixed_noinfos", "cartpole_mixed_infos"),
        ("minari/cartpole/mixed-v0", "cartpole_mixed_infos"),
    ],
)
def test_arrays_are_equal(name, reference):
    assert_same(load(name), load(reference))


def test_the_log_holds_the_first_three_episodes():
    first = {key: values[:600] for key, values in as_mapping(load("pendulum_infos")).items()}
    assert_same(load("pendulum_log.csv"), load_demonstrations(first, "Pendulum-v1"))


def test_a_list_mixes_sources_and_reward_fn_fills_only_the_gaps():
    whole = load("pendulum_infos")
    sources = [str(DATA / "pendulum_log.csv"), whole, as_mapping(whole), DATA / "pendulum_norewards"]
    demos = load_demonstrations(sources, "Pendulum-v1", reward_fn=lambda obs, *_: np.ones(len(obs)))
    assert demos.n_episodes == 33
    np.testing.assert_array_equal(demos.observations[600:], np.tile(whole.observations, (3, 1)))
    np.testing.assert_array_equal(demos.rewards[600:], [*whole.rewards, *whole.rewards, *np.ones(2000)])


def test_missing_rewards_name_the_remedy():
    with pytest.raises(ValueError, match=r"pendulum_norewards: there are no rewards.*reward_fn="):
        load_demonstrations(DATA / "pendulum_norewards", "Pendulum-v1")
    with pytest.raises(ValueError, match="one reward per row"):
        load_demonstrations(DATA / "pendulum_norewards", "Pendulum-v1", reward_fn=lambda *_: 1.0)
    with pytest.warns(UserWarning, match="reward_fn is not used"):
        load_demonstrations(DATA / "pendulum_infos", "Pendulum-v1", reward_fn=pendulum_reward)


@pytest.mark.parametrize("name", ["pendulum_infos", "pendulum_log.csv"])
@pytest.mark.parametrize("env", ["CartPole-v1", "MountainCarContinuous-v0"])
def test_the_wrong_environment_is_refused(name, env):
    with pytest.raises(ValueError, match=rf"{name}: episode 0, step .*(shape|not in|outside)"):
        load_demonstrations(DATA / name, env, episode_end="truncated")


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("no/such/folder", FileNotFoundError, "no such file"),
        (DATA, ValueError, "pass a list"),
        (DATA / "manifest.json", ValueError, "unknown kind of file"),
        ([], ValueError, "empty"),
        ([None], TypeError, r"source\[0\]: cannot read"),
    ],
)
def test_what_is_no_source_is_refused(source, error, message):
    with pytest.raises(error, match=message):
        load_demonstrations(source, "Pendulum-v1")
