import shutil
from pathlib import Path

import pytest
import torch as th

from sb3_naf import NAF
from sb3_naf.learning.learner import Learner

pytest.importorskip("rl_zoo3")

FIRST = "-n 10 -params demonstrations:demos offline_steps:6 learning_starts:100"
KEEP = "--save-replay-buffer"


def resume(folder):
    return f"{KEEP} -n 10 -i {folder}/ZooLine-v0.zip"


@pytest.fixture(autouse=True)
def demos(in_empty_folder, record):
    record("demos", 2)
    record("other", 3)


@pytest.mark.parametrize("keep", ["", KEEP])
@pytest.mark.parametrize(
    ("named", "length"),
    [("", 20), ("-params demonstrations:demos", 20), ("-params demonstrations:other", 30), ("-c other.yml", 30)],
)
def test_resuming_uses_the_right_demonstrations_and_no_second_offline_phase(keep, named, length, train, load):
    Path("other.yml").write_text("default: {demonstrations: other}")
    model = load(train(f"{resume(train(f'{keep} {FIRST}'))} {named}"))
    assert len(model.demonstrations) == length
    assert model._n_updates == 6
    assert model.replay_buffer.size() == (20 if keep else 10)


@pytest.mark.parametrize("keep", ["", KEEP])
def test_none_drops_the_demonstrations_for_good(keep, train, load):
    second = train(f"{resume(train(f'{keep} {FIRST}'))} -params demonstrations:None")
    assert load(second).demonstrations is None
    assert load(train(resume(second))).demonstrations is None


def test_deleted_demonstrations_come_from_the_buffer_or_are_asked_for(train, load):
    with_buffer, without = train(f"{KEEP} {FIRST}"), train(FIRST)
    shutil.rmtree("demos")
    assert len(load(train(resume(with_buffer))).demonstrations) == 20
    with pytest.raises(FileNotFoundError, match="-params demonstrations:PATH"):
        train(resume(without))


def test_the_earlier_settings_carry_over(train, load, enjoy):
    first = train("-n 5 -params gamma:0.5 normalize:True tau:0.5", env="Pendulum-v1")
    second = train(f"-n 5 -i {first}/Pendulum-v1.zip -params tau:0.25", env="Pendulum-v1")
    assert (load(second).gamma, load(second).tau) == (0.5, 0.25)
    assert "Loading running average" in enjoy(env="Pendulum-v1")


def test_a_model_from_python_keeps_its_settings(train, load):
    NAF("MlpPolicy", "Pendulum-v1", gamma=0.5, n_steps=7).save("mine.zip")
    model = load(train("-n 5 -i mine.zip", env="Pendulum-v1"))
    assert (model.gamma, model.n_steps, model.num_timesteps) == (0.5, 7, 5)


def test_offline_only_then_online(train, load):
    first = train(
        "-n 0 -params demonstrations:demos offline_steps:6 n_timesteps:15 learning_starts:10 gradient_steps:1"
    )
    with pytest.raises(ValueError, match="no offline updates left"):
        train(f"-n 0 -i {first}/ZooLine-v0.zip")
    model = load(train(f"-i {first}/ZooLine-v0.zip"))
    assert (model.num_timesteps, model._n_updates) == (15, 6 + 5)


def test_ctrl_c_in_the_offline_phase_saves_and_resumes(train, load, monkeypatch):
    update = Learner.update_offline

    def interrupted(learner, *args):
        if learner.progress.n_updates == 4:
            raise KeyboardInterrupt
        return update(learner, *args)

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "update_offline", interrupted)
        first = train(f"-P {FIRST}")
    stopped = load(first)
    assert (stopped.pending_offline_steps, stopped.num_timesteps) == (2, 0)
    finished = load(train(f"-n 0 -i {first}/ZooLine-v0.zip"))
    assert finished._n_updates == 6
    assert not all(map(th.equal, stopped.q_net.parameters(), finished.q_net.parameters()))
