import json
import os
import signal

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import sb3_naf
from sb3_naf.cli import main
from sb3_naf.demonstrations import load_demonstrations
from tests.demonstrations.helpers import DATA, Faulty, Noise, plant


def run(*words):
    main([str(word) for word in words])


def error_of(capsys, *words):
    with pytest.raises(SystemExit) as stop:
        run(*words)
    assert stop.value.code != 0
    return capsys.readouterr().err


@pytest.mark.parametrize(
    ("algo", "env"), [("NAF", "Pendulum-v1"), ("NAC", "CartPole-v1"), ("NAC", "Pendulum-v1"), ("SAC", "Pendulum-v1")]
)
def test_record_a_model(tmp_path, algo, env):
    model = (SAC if algo == "SAC" else getattr(sb3_naf, algo))("MlpPolicy", env, buffer_size=10, seed=0)
    model.save(tmp_path / "model")
    run("record", tmp_path / "set", "--env", env, "--model", tmp_path / "model.zip", "--algo", algo.lower(), "-n", 2)
    demos = load_demonstrations(tmp_path / "set", env)
    assert demos.n_episodes == 2
    np.testing.assert_allclose(demos.actions, model.predict(demos.observations, deterministic=True)[0], atol=1e-5)


def test_record_a_model_with_statistics_where_rl_zoo_keeps_them(tmp_path):
    env = VecNormalize(VecFrameStack(make_vec_env("Pendulum-v1"), 2))
    env.obs_rms.mean += 2
    model = SAC("MlpPolicy", env, buffer_size=10, seed=0)
    model.save(tmp_path / "model")
    (tmp_path / "Pendulum-v1").mkdir()
    env.save(tmp_path / "Pendulum-v1" / "vecnormalize.pkl")
    flags = ["--env", "Pendulum-v1", "--algo", "sac", "--frame-stack", "2", "-n", "1"]
    run("record", tmp_path / "set", "--model", tmp_path / "model.zip", *flags)
    demos = load_demonstrations(tmp_path / "set", env)
    expected, _ = model.predict(env.normalize_obs(demos.observations), deterministic=True)
    np.testing.assert_allclose(demos.actions, expected, atol=1e-5)


def test_record_refuses_before_it_starts(tmp_path, capsys):
    SAC("MlpPolicy", "Pendulum-v1", buffer_size=10).save(tmp_path / "model")
    command = ("record", tmp_path / "set", "--model", tmp_path / "model.zip", "--env")
    assert "needs --algo" in error_of(capsys, *command, "Pendulum-v1")
    assert "Choose from" in error_of(capsys, *command, "Pendulum-v1", "--algo", "sacc")
    assert "Check --algo" in error_of(capsys, *command, "Pendulum-v1", "--algo", "ppo")
    assert "spaces do not match" in error_of(capsys, *command, "MountainCarContinuous-v0", "--algo", "sac")
    assert "already exists" in error_of(capsys, "record", tmp_path, "--env", "CartPole-v1", "--keyboard")
    assert not (tmp_path / "set").exists()


@pytest.mark.parametrize(
    ("fault", "n_taken", "message"),
    [("reward", 13, "episode 2, step 2"), ("step", 13, "episode 2, step 2"), ("close", 10, "unplugged")],
)
def test_record_saves_the_finished_episodes_and_fails(tmp_path, capsys, monkeypatch, fault, n_taken, message):
    spec = gym.envs.registration.EnvSpec("Faulty-v0", lambda: Faulty(fault, n_taken))
    monkeypatch.setitem(gym.registry, spec.id, spec)
    SAC("MlpPolicy", Noise(), buffer_size=10).save(tmp_path / "model")
    flags = ("--env", spec.id, "--model", tmp_path / "model.zip", "--algo", "sac", "-n", 2 if fault == "close" else 9)
    assert message in error_of(capsys, "record", tmp_path / "set", *flags)
    assert load_demonstrations(tmp_path / "set", Noise()).episode_lengths.tolist() == [5, 5]


@pytest.fixture
def play(tmp_path, monkeypatch):
    """Runs `record --keyboard`, posting `events[n]` after the nth step."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    pygame = pytest.importorskip("pygame")

    def play(events, *flags, space=None):
        class Game(Noise):
            metadata = {"render_modes": ["rgb_array"], "render_fps": 1000}  # noqa: RUF012

            def __init__(self, render_mode=None):
                super().__init__(action_space=space or spaces.Discrete(4), length=4)
                self.render_mode = render_mode

            def render(self):
                return np.zeros((8, 8, 3), np.uint8)

            def step(self, action):
                result = super().step(action)
                if (event := events.get(len(self.taken))) in ("ctrl-c", "sigterm"):
                    signal.raise_signal(signal.SIGINT if event == "ctrl-c" else signal.SIGTERM)
                elif event == "nan":
                    result[0][0] = np.nan
                elif event:
                    kind = pygame.KEYDOWN if event[0] == "+" else pygame.KEYUP
                    pygame.event.post(pygame.event.Event(kind, key=pygame.key.key_code(event[1:])))
                return result

        monkeypatch.setitem(gym.registry, "Game-v0", gym.envs.registration.EnvSpec("Game-v0", Game))
        run("record", tmp_path / "set", "--env", "Game-v0", "--keyboard", "--seed", 0, *flags)
        return load_demonstrations(tmp_path / "set", "Game-v0")

    # A process started in the background ignores SIGINT
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield play
    signal.signal(signal.SIGINT, previous)


def test_keys_become_actions(play):
    demos = play({1: "+left", 2: "+a", 5: "-left", 6: "-a"}, "-n", 2, "--keys", "left=1", "a=2", "left+a=3")
    assert demos.actions.tolist() == [0, 1, 3, 3, 3, 2, 0, 0]
    assert demos.terminated.tolist() == [0, 0, 0, 1] * 2
    assert (demos.observations[0] != demos.observations[4]).all()


def test_keys_for_continuous_actions(play):
    demos = play({2: "+up"}, "-n", 1, "--keys", "up=[1,-0.5]", "--noop", "[0,0.25]", space=spaces.Box(-1, 1, (2,)))
    assert demos.actions.tolist() == [[0, 0.25], [0, 0.25], [1, -0.5], [1, -0.5]]


@pytest.mark.parametrize("stop", ["ctrl-c", "sigterm", "+escape"])
def test_stopping_keeps_the_unfinished_episode(play, stop):
    demos = play({10: stop}, "--keys", "a=1")
    assert demos.episode_lengths.tolist() == [4, 4, 2 if stop == "+escape" else 1] and demos.truncated[-1]


def test_a_fault_at_the_keyboard_keeps_the_finished_episodes(play, capsys, tmp_path):
    with pytest.raises(SystemExit, match="1"):
        play({10: "nan"}, "--keys", "a=1", "--frame-stack", 2)
    assert "episode 2, step 1" in capsys.readouterr().err
    env = VecFrameStack(make_vec_env("Game-v0"), 2)
    assert load_demonstrations(tmp_path / "set", env).episode_lengths.tolist() == [4, 4]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Bind keys"),
        (["--keys", "a=7"], "not an action"),
        (["--keys", "a=1.5"], "not an action"),
        (["--keys", "lefft=1"], "KEY=ACTION"),
        (["--keys", "a=1"], "No step was taken"),
    ],
)
def test_keyboard_errors(play, capsys, tmp_path, flags, message):
    with pytest.raises(SystemExit):
        play({1: "ctrl-c"}, *flags)
    assert message in capsys.readouterr().err
    assert not os.listdir(tmp_path)


def test_inspect(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    command = ("inspect", DATA / "cartpole_mixed_noinfos", "--env", "CartPole-v1", "--plot", tmp_path / "plot.png")
    run(*command)
    text = " ".join(capsys.readouterr().out.split())
    assert "Episodes 12 Transitions 3,551 Return mean 295.917, from 49 to 500" in text
    assert "9 terminated, 3 truncated" in text
    assert "observation[0] -0.9667 to 2.349 -4.8 to 4.8" in text
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert "already exists" in error_of(capsys, *command)


def test_inspect_without_rewards(capsys):
    run("inspect", DATA / "pendulum_norewards", "--env", "Pendulum-v1")
    assert "rewards are missing" in capsys.readouterr().out


def test_inspect_names_the_flag_that_settles_an_error(tmp_path, capsys):
    (tmp_path / "log.csv").write_text("x,v,action,reward\n-0.5,0,1,-1\n-0.4,0.01,,\n")
    command = ("inspect", tmp_path / "log.csv", "--env", "MountainCar-v0", "--columns", '{"obs": ["x", "v"]}')
    assert "--episode-end" in error_of(capsys, *command)
    run(*command, "--episode-end", "truncated")
    assert "0 terminated, 1 truncated" in capsys.readouterr().out


@pytest.mark.parametrize("shape", ["wide", "one row a tag"])
def test_inspect_a_raw_log(tmp_path, capsys, shape):
    pytest.importorskip("matplotlib")
    table = plant().assign(pump=7).rename(columns={"reward": "$cost^$"}).drop(range(50, 60))
    table.loc[20, "level"] = -9999
    (table if shape == "wide" else table.melt("time", var_name="tag")).to_csv(tmp_path / "log.csv", index=False)
    columns = '{"obs": ["level", "setpoint"], "action": ["valve", "pump"]}'
    run("inspect", tmp_path / "log.csv", "--columns", columns, "--plot", tmp_path / "plot.png")
    printed = capsys.readouterr().out
    text = " ".join(printed.split())
    assert "from 2026-03-25T08:00:00 to 2026-03-25T08:09:55 Period 5 s Gaps 1, the first at line 52" in text
    assert "'level' 109 0 1 " in text and "cannot show their effect: 'pump'" in text
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")

    names = {"Box": spaces.Box, "np": np}
    exec("\n".join(line for line in printed.splitlines() if "_space =" in line), names)
    proposed = names["observation_space"], names["action_space"]
    options = {"columns": json.loads(columns) | {"reward": "$cost^$"}, "episode_end": "truncated"}
    with pytest.warns(UserWarning, match="Kept 106"):
        demos = load_demonstrations(tmp_path / "log.csv", proposed, **options)
    assert all(map(proposed[0].contains, demos.states))


def test_inspect_a_raw_log_of_which_nothing_is_known(tmp_path, capsys):
    (tmp_path / "log.csv").write_text("Rig 2, day 3\n" + plant().assign(mode="auto").to_csv(index=False, sep=";"))
    run("inspect", tmp_path / "log.csv")
    text = " ".join(capsys.readouterr().out.split())
    assert "Rows 120" in text and "'mode' 0 0 120 no numbers" in text and "To get the spaces" in text
    assert "need --env" in error_of(capsys, "inspect", DATA / "pendulum_infos")


def test_inspect_files_with_title_lines_and_other_columns(tmp_path, capsys):
    title = "Start,2026-03-25 08:00:00,Interval,5,s\n"
    (tmp_path / "1.csv").write_text(title + plant()[:60].to_csv(index=False))
    plant()[60:].assign(flow=1, checked=plant().time).to_parquet(tmp_path / "2.parquet")
    main(["inspect", str(tmp_path)])
    out = capsys.readouterr().out
    assert "Rows      120" in out and "Gaps      none" in out and "Left out  ['flow']" in out
