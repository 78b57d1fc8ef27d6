import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_naf.demonstrations import load_demonstrations
from tests.demonstrations.helpers import DATA, IMAGE, TORQUE, VECTOR, Noise, assert_same, copy_minari, random_demos

minari = pytest.importorskip("minari")


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return copy_minari(DATA / "minari", tmp_path / "minari")


def test_ids_datasets_and_episodes():
    expected = load_demonstrations(DATA / "cartpole_mixed_infos", "CartPole-v1")
    dataset = minari.load_dataset("cartpole/mixed-v0")
    for source in ("cartpole/mixed-v0", dataset, list(dataset.iterate_episodes())):
        assert_same(load_demonstrations(source, "CartPole-v1"), expected)
    best = dataset.filter_episodes(lambda episode: episode.rewards.sum() > 400)
    assert load_demonstrations(best, "CartPole-v1").episode_lengths.tolist() == [500, 500, 500, 493]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_dict_observations_and_a_termination_at_the_limit():
    demos = random_demos(spaces.Dict(camera=IMAGE, joints=VECTOR), lengths=[3], terminal=[True])
    episode = minari.data_collector.EpisodeBuffer(
        observations=demos.states,
        actions=demos.actions,
        rewards=demos.rewards,
        terminations=demos.terminated,
        truncations=demos.terminated,
    )
    minari.create_dataset_from_buffers(
        "noise-v0", [episode], observation_space=demos.observation_space, action_space=TORQUE
    )
    assert_same(load_demonstrations("noise-v0", Noise(demos.observation_space)), demos)


def test_an_unknown_id_is_not_downloaded():
    with pytest.raises(FileNotFoundError, match="minari download cartpole/other-v0"):
        load_demonstrations("cartpole/other-v0", "CartPole-v1")


def test_a_later_minaris_dataset_is_not_called_damaged(root):
    file = root / "cartpole/mixed-v0/data/metadata.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"minari_version": "99.0.0"}))
    with pytest.raises(ValueError, match=r"written by Minari 99\.0\.0.*pip install minari==99"):
        load_demonstrations("cartpole/mixed-v0", "CartPole-v1")


def test_other_action_units_are_refused():
    env = gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), np.float32(-5), np.float32(5))
    with pytest.raises(ValueError, match=r"recorded with actions Box from \[-2\] to \[2\]"):
        load_demonstrations("pendulum/scripted-v0", env)


def test_the_entry_point_in_a_dataset_is_never_called(root, tmp_path):
    file = root / "cartpole/mixed-v0/data/metadata.json"
    metadata = json.loads(file.read_text())
    spec = json.loads(metadata["env_spec"]) | {"entry_point": "os:mkdir", "kwargs": {"path": str(tmp_path / "ran")}}
    metadata["env_spec"] = json.dumps(spec)
    file.write_text(json.dumps(metadata))
    assert load_demonstrations("cartpole/mixed-v0", "CartPole-v1").n_episodes == 12
    del metadata["action_space"]
    file.write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match="would run the code"):
        load_demonstrations("cartpole/mixed-v0", "CartPole-v1")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "file", "env"),
    [
        ("cartpole/mixed-v0", "main_data.hdf5", "CartPole-v1"),
        ("cartpole/mixed-v0", "metadata.json", "CartPole-v1"),
        ("pendulum/scripted-v0", "4/part-0.arrow", "Pendulum-v1"),
    ],
)
def test_a_cut_file_is_named(root, name, file, env):
    path = root / name / "data" / file
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ValueError, match=f"{name.split('/')[1]}.* is cut short"):
        load_demonstrations(name, env)


def stacked(values):
    if isinstance(values[0], dict):
        return {key: stacked([value[key] for value in values]) for key in values[0]}
    return values if isinstance(values[0], str) else np.array(values)


def create(space, n_steps=3, **options):
    """A dataset of one episode of random values, and those."""
    space.seed(0)
    values = [space.sample() for _ in range(n_steps + 1)]
    buffer = minari.data_collector.EpisodeBuffer(
        observations=stacked(values),
        actions=np.zeros((n_steps, 1), np.float32),
        rewards=np.zeros(n_steps),
        terminations=np.zeros(n_steps, bool),
        truncations=np.arange(n_steps) == n_steps - 1,
    )
    minari.create_dataset_from_buffers("made-v0", [buffer], observation_space=space, action_space=TORQUE, **options)
    return values


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_text_is_passed_over_and_nested_observations_are_flattened(data_format):
    inner = spaces.Dict(gear=spaces.Discrete(3), joints=VECTOR)
    values = create(spaces.Dict(arm=inner, goal=VECTOR, mission=spaces.Text(8)), data_format=data_format)
    assert load_demonstrations("made-v0", Noise(spaces.Dict(goal=VECTOR))).states["goal"].tolist() == [
        value["goal"].tolist() for value in values
    ]
    kept = spaces.Dict(arm=inner, goal=VECTOR)
    with pytest.raises(ValueError, match="FlattenObservation"):
        load_demonstrations("made-v0", Noise(kept))
    demos = load_demonstrations("made-v0", gym.wrappers.FlattenObservation(Noise(kept)))
    np.testing.assert_array_equal(demos.states, [spaces.flatten(kept, value) for value in values])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.skipif(not hasattr(minari.dataset.minari_storage.MinariStorage, "jpeg_encoding"), reason="writes no JPEG")
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_images_written_before_minari_used_jpeg(root, data_format):
    space = spaces.Box(0, 255, (32, 32, 3), np.uint8)
    values = create(space, data_format=data_format, jpeg_encoding=False)
    file = root / "made-v0/data/metadata.json"
    metadata = json.loads(file.read_text()) | {"minari_version": "0.5.2"}
    del metadata["jpeg_encoding"]
    file.write_text(json.dumps(metadata))
    for source in ("made-v0", minari.load_dataset("made-v0")):
        np.testing.assert_array_equal(load_demonstrations(source, Noise(space)).states, values)
