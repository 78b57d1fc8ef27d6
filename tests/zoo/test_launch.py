import subprocess
import sys
from pathlib import Path

import pytest
from stable_baselines3 import DQN

from sb3_naf.cli import main
from sb3_naf.zoo import register


@pytest.mark.parametrize("command", ["train", "enjoy"])
def test_a_missing_zoo_names_the_extra(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "rl_zoo3", None)
    with pytest.raises(SystemExit, match=r"\.\[zoo\]"):
        main([command, "--algo", "naf"])
    with pytest.raises(ImportError, match=r"\.\[zoo\]"):
        register()


def test_a_missing_algo_does_not_train_ppo():
    pytest.importorskip("rl_zoo3")
    with pytest.raises(SystemExit, match="--algo naf"):
        main(["train", "--env", "Pendulum-v1", "-n", "1"])


def test_help_lists_our_algorithms(capsys):
    pytest.importorskip("rl_zoo3")
    argv = sys.argv
    with pytest.raises(SystemExit, match="0"):
        main(["train", "--help"])
    assert "naf,nac" in capsys.readouterr().out
    assert sys.argv is argv


def test_a_users_own_script(tmp_path, record, load):
    pytest.importorskip("rl_zoo3")
    record("demos")
    script = """
import sys
import sb3_naf.zoo
assert "rl_zoo3" not in sys.modules
from rl_zoo3.train import train
sb3_naf.zoo.register()
sb3_naf.zoo.register()
train()
"""
    flags = "--algo naf --env ZooLine-v0 --gym-packages environments -n 0 -params demonstrations:demos offline_steps:7"
    script = f"import sys; sys.path.append({str(Path(__file__).parent)!r})" + script
    subprocess.run([sys.executable, "-c", script, *flags.split()], check=True, timeout=120)
    assert load(tmp_path / "logs/naf/ZooLine-v0_1")._n_updates == 7


def test_the_zoos_algorithms_are_left_alone(train):
    pytest.importorskip("rl_zoo3")
    # For them, -n 0 still means the settings' budget.
    folder = train("-n 0 -params n_timesteps:20 train_freq:1", algo="dqn", env="CartPole-v1")
    assert DQN.load(folder / "CartPole-v1.zip").num_timesteps == 20
