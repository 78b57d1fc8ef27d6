"""Limits that hold on every path, the best action inside them, and the history that they and dead time need."""

import itertools
import threading
from copy import deepcopy

import numpy as np
import onnxruntime
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

from sb3_naf import NAC, NAF, Controller, Limits, record_demonstrations
from sb3_naf.limits import best_within
from tests.toys import IMAGE, NAC_BOX_CASE, NAC_CASE, NAF_CASE, VECTOR, Case, greedy, observations


def by_enumeration(peak, precision, low, high):
    """The best of the minima on all faces of the box."""
    found = []
    for face in map(np.array, itertools.product(range(3), repeat=len(peak))):
        free, point = face == 2, np.where(face == 0, low, high)
        pull = precision[free][:, ~free] @ (point - peak)[~free]
        point[free] = peak[free] - np.linalg.solve(precision[free][:, free], pull)
        if ((low - 1e-12 <= point) & (point <= high + 1e-12)).all():
            found.append(((point - peak) @ precision @ (point - peak), tuple(point)))
    return min(found)[1]


@pytest.mark.parametrize("exporting", [False, True])
@pytest.mark.parametrize("dim", [1, 2, 3, 5])
def test_the_best_allowed_action_is_that_of_enumeration(dim, exporting, monkeypatch):
    rng = np.random.default_rng(dim)
    factor = np.tril(rng.normal(size=(40, dim, dim)), -1) + np.eye(dim) * np.exp(rng.uniform(-2, 2, (40, dim, 1)))
    precision, peak, low = factor @ factor.transpose(0, 2, 1), *rng.normal(size=(2, 40, dim))
    high = low + rng.uniform(0, 2, (40, dim)) * (rng.random((40, dim)) > 0.1)
    monkeypatch.setattr(th.compiler, "is_exporting", lambda: exporting)
    monkeypatch.setattr("sb3_naf.torch_internals.onnx_has_loops", lambda: False)
    found = best_within(th.tensor(peak), lambda: th.tensor(precision), th.tensor(low), th.tensor(high))
    expected = list(map(by_enumeration, peak, precision, low, high))
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert dim == 1 or np.abs(peak.clip(low, high) - expected).max() > 0.1


def test_predict_gives_the_best_q_inside_the_limits_and_clipping_does_not():
    model, obs = NAF_CASE.model(limits=Limits(max_drift=[0.5, 30])), np.zeros(3, np.float32)
    model.approve(lambda obs: [2.5, -60])
    with th.no_grad():
        model.policy.acting_net.advantage_net.biases[-1][:5] = th.tensor([0.8, 0, 0, 0, 0.9])
    best = greedy(model, obs)
    grid = np.stack(np.meshgrid(np.linspace(2, 3, 41), np.linspace(-90, -30, 121)), -1).reshape(-1, 2)
    q_values = model.policy.q_value(np.tile(obs, (len(grid), 1)), grid)
    np.testing.assert_allclose(best, grid[q_values.argmax()], atol=0.5)
    assert model.policy.q_value(obs, best) >= q_values.max() - 1e-6 and abs(best[1] + 60) > 5


def exported_steps(model, path):
    model.export(path)
    session = onnxruntime.InferenceSession(path)
    state = np.zeros((1, session.get_inputs()[1].shape[1]))

    def act(obs):
        nonlocal state
        action, state = session.run(None, {"observation": obs[None], "state": state})
        return action[0]

    return act


def predicted_steps(agent, deterministic):
    state = None

    def act(obs):
        nonlocal state
        action, state = agent.predict(obs, state, state is None, deterministic)
        return action

    return act


@pytest.mark.parametrize("seed", range(16))
def test_no_path_breaks_max_change_or_max_drift(seed, tmp_path):
    rng = np.random.default_rng(seed)
    dim, dtype, n_envs = rng.integers(1, 4), [np.float32, np.float64][seed % 2], int(rng.integers(1, 3))
    low, width = rng.normal(size=dim) * 100, np.exp(rng.uniform(-2, 4, dim))
    case = Case([NAF, NAC][seed // 2 % 2], spaces.Box(dtype(low), dtype(low + width), dtype=dtype))
    change, drift = (width * rng.uniform(0.02, 0.3, dim) for _ in range(2))
    settings = {"learning_starts": int(rng.choice([0, 15])), "learning_rate": 0.03, "history": int(rng.integers(3))}
    settings |= [{}, {"action_noise": NormalActionNoise(np.zeros(dim), np.ones(dim))}, {"max_deviation": 0.1}][seed % 3]
    model = case.model(make_vec_env(case.env, n_envs), limits=Limits(change, drift), **settings)
    uses_function = seed % 4 == 3
    if uses_function:
        model.approve(lambda obs: low + width * (obs[0] + 1) / 2)
    # The approved network without limits, and fed the same past.
    frozen = deepcopy(model.policy)
    frozen.set_limits(Limits())

    def check(readings, actions):
        """One episode."""
        last, past = None, th.zeros(1, frozen.history.width, dtype=th.float64)
        for obs, action in zip(readings, np.float64(actions), strict=True):
            view = frozen.history.view(th.tensor(obs[None]), past)
            reference = low + width * (obs[0] + 1) / 2 if uses_function else frozen.to_env(frozen.act(view, True))[0]
            assert case.action_space.contains(dtype(action))
            excess = np.zeros(dim)
            if last is not None:
                assert (np.abs(action - last) <= change).all()
                excess = np.maximum(np.abs(reference - last) - change - drift, 0)  # where max_change wins
            assert (np.abs(action - reference) <= drift + excess + 1e-6 * (np.abs(low) + width)).all()
            last, past = action, frozen.history.after(view, past, th.tensor(action[None]))

    stored = model.learn(30 * n_envs).replay_buffer.observations
    for column, actions in enumerate(model.env.get_attr("actions")):
        for start in (0, 10, 20):
            check(stored[start : start + 10, column, :3], actions[start : start + 10])

    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy") if not uses_function else None
    loaded = case.algorithm.load(tmp_path / "model", case.env())
    paths = [predicted_steps(agent, flag) for agent in (model, loaded) for flag in (False, True)]
    if not uses_function:
        paths.append(predicted_steps(type(model.policy).load(tmp_path / "policy"), False))
    if seed == 1:
        paths.append(exported_steps(model, tmp_path / "policy.onnx"))
    readings = observations(VECTOR, 12)
    for act in paths:
        check(readings, [act(obs) for obs in readings])
    with Controller(loaded) as controller:
        actions = []
        for obs in readings:
            actions.append(controller.ask(obs))
            controller.tell(obs, rng.normal())
        check(readings, actions)


@pytest.mark.parametrize("case", [NAF_CASE, NAC_BOX_CASE], ids=str)
def test_the_policy_drifts_to_the_limit_and_approving_lets_it_go_on(case):
    model, obs = case.model(limits=Limits(max_drift=[0.1, 2])).learn(1), observations(VECTOR, 8)
    first = greedy(model, obs)
    for n_approvals in (1, 2):
        with th.no_grad():
            model.policy.acting_net.advantage_net.biases[-1][:2] += 0.05 + 0.01 * n_approvals
        assert np.abs(greedy(model, obs) - first).max(0) == pytest.approx([0.1, 2], rel=1e-3)
        model.limits, limits = None, model.limits
        first = greedy(model, obs)
        model.approve()
        model.limits = limits


def test_a_controller_with_state_is_called_once_a_step_and_one_that_cannot_be_saved_is_asked_for(tmp_path):
    calls, lock = [], threading.Lock()

    def pid(obs):
        with lock:
            calls.append(obs)
        return [1, -50]

    model = NAF_CASE.model(limits=Limits(max_drift=1), max_deviation=0.5, history=2)
    model.approve(pid)
    model.learn(12).save(tmp_path / "model")
    np.testing.assert_array_equal(calls, model.replay_buffer.observations[:12, 0, :3])
    with pytest.raises(ValueError, match=r"pid could not be saved.*approve"):
        NAF.load(tmp_path / "model").predict(calls[0], episode_start=True)


def test_a_call_that_would_drop_the_past_is_an_error():
    obs = observations(VECTOR, 2)
    for model in (NAF_CASE.model(limits=Limits(max_change=1)), NAC_CASE.model(history=2)):
        state = model.predict(obs, episode_start=[True, True])[1]
        for arguments in ((obs,), (obs, None, [True, False]), (obs[:1], state)):
            with pytest.raises(ValueError, match="episode_start=True"):
                model.predict(*arguments)
        with pytest.raises(ValueError, match=r"model\.export"):
            model.policy(th.tensor(obs))


@pytest.mark.parametrize("length", [1, 3])
def test_logs_learn_and_predict_show_the_networks_the_same_history(case, length):
    env = case.env()
    model = case.model(env, history=length, gradient_steps=0).learn(20)
    buffer, actions = model.replay_buffer, np.reshape(env.unwrapped.actions, (20, -1))
    readings, width = buffer.observations[:20, 0, :3], actions.shape[1]
    centre = [0] if width == 1 else [2.5, -60]
    for step in range(10, 20):
        earlier = step - np.arange(length)
        shown = [readings[max(t, 10)] for t in earlier] + [actions[t - 1] if t > 10 else centre for t in earlier]
        np.testing.assert_allclose(buffer.observations[step, 0], np.concatenate(shown))

    log = {"observations": readings, "next_observations": buffer.next_observations[:20, 0, :3]}
    log |= {"actions": env.unwrapped.actions, "rewards": np.ones(20), "terminals": np.arange(20) % 10 == 9}
    model.set_demonstrations(log)
    views = model.learner.replay.demonstrations
    np.testing.assert_allclose(views.observations, buffer.observations[:20, 0])
    np.testing.assert_allclose(views.next_observations, buffer.next_observations[:20, 0])
    np.testing.assert_array_equal(model.demonstrations.observations, readings)
    assert model.learn(0).assess(log).n_transitions == 20

    seen, act = [], model.policy.act
    model.policy.act = lambda view, *args, **kwargs: seen.append(view[0].cpu().numpy()) or act(view, *args, **kwargs)
    demos = record_demonstrations(model, case.env(), 2, seed=0)
    np.testing.assert_allclose(seen, model.policy.history.widened(demos).observations)


def test_history_works_with_sb3s_tools(tmp_path):
    space = spaces.Box(100, 300, (3,))
    env = VecNormalize(make_vec_env(lambda: NAF_CASE.env(space), 2))
    model = NAF_CASE.model(env, history=2, demonstrations=NAF_CASE.demos(NAF_CASE.env(space))).learn(30)
    assert model.learner.replay.sample(50, 0.5, 1).observations[:, :6].abs().max() < 3
    model.save_replay_buffer(tmp_path / "buffer")
    model.load_replay_buffer(tmp_path / "buffer")
    plain = NAF_CASE.model(limits=Limits(max_change=0.1))
    assert evaluate_policy(plain, Monitor(NAF_CASE.env()), 2, return_episode_rewards=True)[1] == [10, 10]


def test_limits_given_later_build_the_same_learner_and_a_trained_one_keeps_its_history(tmp_path):
    limits, demos = Limits(max_change=0.5), NAF_CASE.demos()
    later = NAF_CASE.model(demonstrations=demos)
    later.limits = limits
    later.learn(8)
    at_once = NAF_CASE.model(demonstrations=demos, limits=limits).learn(8)
    th.testing.assert_close(later.policy.state_dict(), at_once.policy.state_dict())
    with pytest.raises(ValueError, match="built for history=1"):
        later.history = 3
    NAF_CASE.model().learn(8).save(tmp_path / "model")
    assert NAF.load(tmp_path / "model", NAF_CASE.env(), limits=limits).learn(8).history == 0
    with pytest.raises(ValueError, match="built for history=0"):
        NAF.load(tmp_path / "model", history=2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Limits(max_change=-1), "max_change must be"),
        (lambda: NAF_CASE.model(limits=Limits(max_change=1e-6)), "float64"),
        (lambda: Limits(max_drift=np.nan), "max_drift must be"),
        (lambda: Limits(observations=(0, 1)), "must be a Box"),
        (lambda: NAF_CASE.model(limits={"max_change": 1}), "must be a Limits"),
        (lambda: NAF_CASE.model(limits=Limits(max_change=[1, 2, 3])), r"shape \(2,\)"),
        (lambda: NAF_CASE.model(limits=Limits(observations=spaces.Box(0, 1, (2,)))), "shape of the readings"),
        (lambda: NAC_CASE.model(limits=Limits(max_change=1)), "need Box actions"),
        (lambda: NAC_CASE.model(NAC_CASE.env(IMAGE), "CnnPolicy", history=2), "VecFrameStack"),
        (lambda: NAF_CASE.model().approve(3), "function"),
        (lambda: NAF_CASE.model(VecNormalize(make_vec_env(NAF_CASE.env)), limits=Limits(None, 1)).learn(1), "training"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()
