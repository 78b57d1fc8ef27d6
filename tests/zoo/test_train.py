import shutil
from pathlib import Path

import numpy as np
import pytest

from sb3_naf import NAC, NAF, load_demonstrations, record_demonstrations, zoo
from sb3_naf.cli import main
from tests.zoo.environments import Line

pytest.importorskip("rl_zoo3")
yaml = pytest.importorskip("yaml")

SHIPPED = [
    (algo, env, settings)
    for algo in ("naf", "nac")
    for env, settings in yaml.safe_load(Path(zoo.__file__).with_name(f"{algo}.yml").read_text()).items()
    if env not in ("default", "atari")
]


@pytest.mark.parametrize(("algo", "env", "settings"), SHIPPED, ids=[env for _, env, _ in SHIPPED])
def test_shipped_settings_reach_the_model(algo, env, settings, train, load):
    if "Lunar" in env:
        pytest.importorskip("Box2D")
    model = load(train("-n 20 -params learning_starts:10", algo, env))
    assert model._n_updates > 0
    assert not model.compile
    assert (model.action_noise is not None) == ("noise_type" in settings)
    for name in settings.keys() & {"gamma", "tau", "n_steps", "batch_size", "gradient_steps", "exploration_std"}:
        assert getattr(model, name) == settings[name]


@pytest.mark.parametrize(
    ("algo", "env", "policy"),
    [
        ("naf", "ZooLine-v0", "MlpPolicy"),
        ("nac", "ZooLine-v0", "MlpPolicy"),
        ("nac", "ZooBits-v0", "MultiInputPolicy"),
        ("nac", "ZooImages-v0", "CnnPolicy"),
        ("nac", "ZooGame-v0", "CnnPolicy"),
    ],
)
def test_an_unlisted_environment_gets_the_defaults(algo, env, policy, train, load, enjoy):
    model = load(train("-n 103", algo, env))
    plain = {"naf": NAF, "nac": NAC}[algo](policy, env, buffer_size=10)
    assert type(model.policy) is type(plain.policy)
    for name in ("gamma", "tau", "batch_size", "n_steps", "learning_starts"):
        assert getattr(model, name) == getattr(plain, name)
    assert model.num_timesteps == 103
    assert model._n_updates > 0
    assert f"{env}.zip" in enjoy(algo=algo, env=env)


@pytest.mark.parametrize("algo", ["qlearning", "softqlearning", "dqfd", "pcl", "bc"])
def test_a_baseline_trains_resumes_plays_and_records(algo, train, load, enjoy):
    record_demonstrations(lambda obs: 0, "CartPole-v1", 2).save("demos")
    settings = "-params demonstrations:demos offline_steps:4 learning_starts:5"
    first = train(f"-n 10 --save-replay-buffer {settings}", algo, "CartPole-v1")
    assert load(train(f"-n 10 -i {first}/CartPole-v1.zip", algo, "CartPole-v1"))._n_updates == 4 + 5 + 5
    assert "CartPole-v1.zip" in enjoy(algo=algo, env="CartPole-v1")
    main(f"record played --env CartPole-v1 -n 1 --algo {algo} --model {first}/CartPole-v1.zip".split())
    assert load_demonstrations("played", "CartPole-v1").n_episodes == 1


def test_nac_on_a_box_trains_with_a_cap_resumes_and_records(train, load, record):
    record("demos")
    settings = "-params demonstrations:demos offline_steps:4 learning_starts:5 gradient_steps:1 max_deviation:0.1"
    first = train(f"-n 10 --save-replay-buffer {settings}", "nac")
    model = load(train(f"-n 10 -i {first}/ZooLine-v0.zip", "nac"))
    assert (model._n_updates, model.max_deviation) == (4 + 5 + 5, 0.1)
    main(f"record played --env ZooLine-v0 -n 1 --algo nac --stochastic --model {first}/ZooLine-v0.zip".split())
    assert load(first).assess("played").max_action_distance == pytest.approx([0.1], abs=1e-5)


def test_the_same_seed_gives_the_same_model(train, load):
    models = [load(train(f"-n 30 --seed {seed} -params learning_starts:10")) for seed in (1, 1, 2)]
    first, again, other = (model.predict(np.ones(1), deterministic=True)[0] for model in models)
    assert first == again != other


@pytest.mark.parametrize(
    ("written", "length"),
    [
        ("demonstrations:runs/old", 20),
        ("demonstrations:2024", 30),
        ("\"demonstrations:'runs/old'\"", 20),
        ("\"demonstrations:['runs/old', '2024']\"", 50),
        ("\"demonstrations:{'source': '2024', 'clip_actions': True}\"", 30),
    ],
)
def test_demonstrations_on_the_command_line(written, length, train, load, record):
    record("runs/old")
    record("2024", 3)
    model = load(train(f"-n 5 --save-replay-buffer -params offline_steps:4 learning_starts:100 {written} gamma:1/2"))
    assert (len(model.demonstrations), model._n_updates, model.num_timesteps, model.gamma) == (length, 4, 5, 0.5)


@pytest.mark.parametrize("path", ["open('ran','w')", "[open('ran','w')]"])
def test_a_path_is_never_run_as_code(path, train):
    Path("mine.yml").write_text(yaml.safe_dump({"default": {"demonstrations": path}}))
    for flags in (f'-params "demonstrations:{path}"', "-c mine.yml"):
        with pytest.raises(FileNotFoundError, match="ran"):
            train(flags)
    assert not Path("ran").exists()


@pytest.mark.parametrize("written", ["demonstrations:", "demonstrations:a demonstrations:b"])
def test_unclear_demonstrations_are_refused(written, train, capsys):
    with pytest.raises(SystemExit):
        train(f"-params {written}")
    assert "error: demonstrations is" in capsys.readouterr().err


def test_demonstrations_in_yaml_then_enjoy_without_them(train, load, record, enjoy):
    record("demos")
    Path("mine.yml").write_text(
        "ZooLine-v0: {n_timesteps: 20, demonstrations: demos, offline_steps: 4, frame_stack: 2,\n"
        "  learning_starts: 100, n_envs: 2, noise_type: normal, noise_std: 0.1}"
    )
    model = load(train("-c mine.yml --save-replay-buffer"))
    assert model.demonstrations.observations.shape == (20, 2)
    assert (model._n_updates, model.num_timesteps) == (4, 20)
    shutil.rmtree("demos")
    assert "3 Episodes" in enjoy()


def test_data_in_a_python_file_stays_out_of_the_saved_settings(train, load, record, enjoy):
    record("demos")
    Path("mine.py").write_text(
        "from sb3_naf import load_demonstrations as read\n"
        "hyperparams = {'default': {'demonstrations': read('demos', 'ZooLine-v0'), 'offline_steps': 3}}"
    )
    folder = train("-c mine.py -n 0")
    assert load(folder)._n_updates == 3
    assert "demonstrations" not in (folder / "ZooLine-v0/config.yml").read_text()
    with pytest.raises(ValueError, match="-params demonstrations:PATH"):
        train(f"-n 5 -i {folder}/ZooLine-v0.zip")


def test_offline_only_never_touches_the_environment(train, load, record):
    record("demos", 20)
    calls = Line.calls
    model = load(train("-n 0 -P -params demonstrations:demos offline_steps:50"))
    assert (Line.calls, model.num_timesteps, model._n_updates, model.pending_offline_steps) == (calls, 0, 50, 0)


@pytest.mark.parametrize(
    ("flags", "error", "message"),
    [
        ("-n 0", ValueError, "-params demonstrations:PATH"),
        ("-n 0 --optimize", ValueError, "-params demonstrations:PATH"),
        ("-params demonstrations:absent", FileNotFoundError, "absent"),
        ("--optimize -params demonstrations:absent", FileNotFoundError, "absent"),
        ("-params gama:0.9", TypeError, "gama"),
        ("-params normalize:True frame_stack:2", ValueError, "Leave normalize out"),
        ("--trial-id 1", ValueError, "--storage"),
    ],
)
def test_a_refused_run_leaves_the_last_one_the_latest(flags, error, message, train, enjoy):
    first = train("-n 1")
    with pytest.raises(error, match=message):
        train(flags)
    assert list(Path("logs/naf").iterdir()) == [first]
    assert "3 Episodes" in enjoy()


def test_runs_that_start_together_get_a_folder_each():
    from sb3_naf.zoo.manager import Manager

    managers = [Manager(None, "naf", "ZooLine-v0", "logs") for _ in range(2)]
    for manager in managers:
        manager.create_log_folder()
    assert [Path(manager.params_path).parent.name for manager in managers] == ["ZooLine-v0_1", "ZooLine-v0_2"]


def test_a_failing_environment_leaves_a_saved_model(train, load):
    with pytest.raises(ValueError, match="NaN"):
        train("-n 50 --save-replay-buffer --env-kwargs nan_from:25 -params gradient_steps:0")
    assert load(Path("logs/naf/ZooLine-v0_1")).replay_buffer.size() == 24


def test_noise_can_be_switched_off(train, load):
    Path("mine.yml").write_text("default: {noise_type: normal, noise_std: 0.1}")
    assert load(train("-c mine.yml -n 1 -params noise_type:None")).action_noise is None


def test_both_phases_share_one_tensorboard_run(train, record):
    pytest.importorskip("tensorboard")
    record("demos")
    train("-n 10 -tb board -params demonstrations:demos offline_steps:2")
    assert [path.name for path in Path("board/ZooLine-v0").iterdir()] == ["NAF_1"]
