"""The exported file against ``predict``, in the real onnxruntime."""

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_naf import NAF, Limits
from sb3_naf.cli import main
from tests.test_spaces import OBSERVATIONS, trained
from tests.toys import NAC_CASE, NAF_CASE, Case, greedy, observations


@pytest.mark.parametrize(
    ("case", "name"), [(NAF_CASE, "matrix64"), (NAF_CASE, "dict"), (NAC_CASE, "discrete")], ids=str
)
def test_the_file_takes_any_number_of_rows_and_gives_predicts_actions(case, name, tmp_path):
    model = trained(case, name)
    model.export(tmp_path / "policy.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["policy.onnx"]
    assert b"site-packages" not in (tmp_path / "policy.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    for n_rows in (1, 7):
        obs = observations(OBSERVATIONS[name][1], n_rows)
        inputs = obs | {"image": obs["image"].transpose(0, 3, 1, 2)} if name == "dict" else {"observation": obs}
        (actions,) = session.run(["action"], inputs)
        np.testing.assert_allclose(actions, greedy(model, obs), atol=1e-4)


def test_the_command_writes_vec_normalize_the_history_and_the_limits_and_no_nan_gets_through(tmp_path):
    space = spaces.Box(100, 300, (3,))
    env = VecNormalize(make_vec_env(lambda: NAF_CASE.env(space)), clip_obs=1.2)
    model = NAF_CASE.model(env, history=3, learning_rate=0.03).learn(20)
    model.approve()
    model.learn(30).limits = Limits(max_change=[0.05, 1], max_drift=[0.1, 3])
    model.save(tmp_path / "model")
    main(["export", str(tmp_path / "model.zip")])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    state, past = None, np.zeros((4, session.get_inputs()[1].shape[1]))
    for obs in observations(space, 40).reshape(10, 4, 3):
        expected, state = model.predict(env.normalize_obs(obs), state, [state is None] * 4, deterministic=True)
        actions, past = session.run(None, {"observation": obs, "state": past})
        np.testing.assert_allclose(actions, expected, atol=1e-3)

    obs[:, 0], last = [np.nan, np.inf, -np.inf, 3e38], actions
    actions, past = session.run(None, {"observation": obs, "state": past})
    assert np.isfinite(past).all() and (np.abs(actions - last) <= [0.05, 1]).all()


def test_what_cannot_be_exported_is_refused_by_name(tmp_path, capsys):
    def old_pid(obs):
        return [1, -50]

    model = NAF_CASE.model(limits=Limits(max_drift=1))
    model.approve(old_pid)
    with pytest.raises(ValueError, match="old_pid cannot be exported"):
        model.export(tmp_path / "policy.onnx")
    filtered = Case(type("Filtered", (NAF,), {"predict": lambda *args: None}), NAF_CASE.action_space).model()
    with pytest.raises(ValueError, match="predict of Filtered"):
        filtered.export(tmp_path / "policy.onnx")
    filtered.save(tmp_path / "model")
    with pytest.raises(SystemExit):
        main(["export", str(tmp_path / "model.zip"), "--algo", "naf"])
    assert "Filtered" in capsys.readouterr().err and not list(tmp_path.glob("*.onnx"))
