import shlex
from pathlib import Path

import numpy as np
import pytest

from sb3_naf import record_demonstrations
from sb3_naf.cli import main
from tests.toys import CASES
from tests.zoo import environments  # noqa: F401


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def train():
    """Runs ``sb3-naf train`` and returns the run's folder, or None if it left none."""

    def run(flags, algo="naf", env="ZooLine-v0"):
        before = set(Path("logs").glob("*/*/"))
        main(["train", "--algo", algo, "--env", env, "--verbose", "0", *shlex.split(flags)])
        return next((path for path in Path("logs").glob("*/*/") if path.is_dir() and path not in before), None)

    return run


@pytest.fixture
def enjoy(capsys):
    """Runs ``sb3-naf enjoy`` and returns what it printed."""

    def run(flags="", algo="naf", env="ZooLine-v0"):
        capsys.readouterr()
        main(["enjoy", "--algo", algo, "--env", env, "--no-render", "-n", "30", *shlex.split(flags)])
        return capsys.readouterr().out

    return run


@pytest.fixture
def load():
    def model_of(folder):
        algorithm = {case.algorithm.__name__.lower(): case.algorithm for case in CASES}[folder.parent.name]
        model = algorithm.load(folder / f"{folder.name.rpartition('_')[0]}.zip")
        if (folder / "replay_buffer.pkl").exists():
            model.load_replay_buffer(folder / "replay_buffer.pkl")
        return model

    return model_of


@pytest.fixture
def record():
    """Saves episodes of ZooLine-v0, ten steps each."""

    def save(path, n_episodes=2):
        demonstrations = record_demonstrations(lambda obs: np.clip(-5 * obs, -1, 1), "ZooLine-v0", n_episodes)
        demonstrations.save(path)

    return save
