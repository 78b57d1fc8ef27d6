"""The local model and the losses on corrected steps against known answers, and when NAF uses them."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.env_util import make_vec_env

from sb3_naf import NAF
from sb3_naf.dynamics.local_model import LocalModel, Steps
from sb3_naf.naf import MlpPolicy, imagined_losses
from sb3_naf.naf.objectives import NAFObjective
from sb3_naf.networks.heads import QuadraticHead
from sb3_naf.replay import rows
from tests.toys import NAF_CASE, VECTOR, Bandit, Case, Noise, draw, greedy, loss_terms, observations, weights

pytestmark = pytest.mark.usefixtures("distrust")

B = th.tensor([[1.0, 0.0, -2.0], [0.5, 0.01, 0.0]])


def step(states, actions, disturbance, effect):
    next_states = states + states.flip(1).sin() * th.tensor([1, 0.01, 1]) + effect(actions) @ B + disturbance
    return Steps(states, actions, next_states[:, :1] - actions[:, 1:], next_states)


# No straight line explains any of a square: its error would be about 1.
@pytest.mark.parametrize(("effect", "limit"), [(th.clone, 0.2), (th.square, 0.4)], ids=["linear", "bent"])
def test_an_imagined_step_is_what_would_have_happened_under_the_same_disturbance(effect, limit):
    th.manual_seed(0)
    model = LocalModel(3, 2)
    optimizer = th.optim.Adam(model.parameters(), 3e-3)
    for update in range(600):
        states, disturbance = th.randn(128, 3), th.randn(128, 3) * th.tensor([0.3, 0.003, 0.3])
        actions = th.rand(2, 128, 2) * 2 - 1
        real, other = (step(states, chosen, disturbance, effect) for chosen in actions)
        model.calibrate(real.next_states - states, 1 / (update + 1))
        loss, rewards, next_states = model(real, actions)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    th.testing.assert_close((rewards[0], next_states[0]), (real.rewards, real.next_states))
    # Each entry is as accurate in its own units, however small they are.
    errors = (next_states[1] - other.next_states).abs().mean(0) / (other.next_states - real.next_states).abs().mean(0)
    assert errors.max() < limit
    assert (rewards[1] - other.rewards).abs().mean() < limit * (other.rewards - real.rewards).abs().mean()


def fit(q_function, n_rows=512, start=0.0, centring=0.5):
    """mu and P of one state, after following the imagined losses on a known Q."""
    th.manual_seed(0)
    parts = [th.full((1, size), value, requires_grad=True) for size, value in ((2, start), (2, 0.0), (1, 0.0))]
    optimizer = th.optim.Adam(parts)
    for update in range(400):
        optimizer.param_groups[0]["lr"] = 0.05 * (1 - update / 400)
        head = QuadraticHead(None, *(part.expand(n_rows, -1) for part in parts), th.tril_indices(2, 2, -1))
        actions = imagined_losses.alternatives(head.best_action().detach(), th.randn(n_rows, 2), 0.3)
        gain = q_function(actions[1]) - q_function(actions[0])
        optimizer.zero_grad()
        sum(imagined_losses.advantage_losses(head, actions, gain, 0 * gain, th.tensor(centring), 0.4)).backward()
        optimizer.step()
    return head.mean[0].detach(), head.precision()[0].detach()


@pytest.mark.parametrize(("unit", "centring"), [(0.01, 0.0), (100, 0.0), (100, 0.5)])
def test_the_losses_find_the_peak_and_the_curvature_of_a_quadratic(unit, centring):
    peak, precision = th.tensor([0.2, -0.1]), th.tensor([[2.0, 0.5], [0.5, 1.0]])
    mean, found = fit(lambda a: -0.5 * unit * ((a - peak) @ precision * (a - peak)).sum(1, True), centring=centring)
    th.testing.assert_close(mean, peak, atol=0.02, rtol=0)
    th.testing.assert_close(found / unit, precision, atol=0.25, rtol=0)


def test_mu_reaches_the_bounds_where_q_has_no_peak():
    mean, _ = fit(lambda a: (a[:, :1] + 2).square() - 4 * a[:, 1:])
    th.testing.assert_close(mean, th.tensor([1.0, -1.0]), atol=0.1, rtol=0)


def test_gains_that_are_only_noise_bring_mu_to_the_centre():
    mean, _ = fit(lambda a: th.randn(len(a), 1), start=0.8)
    th.testing.assert_close(mean, th.zeros(2), atol=0.03, rtol=0)


@pytest.mark.parametrize("cause", ["reward", "slope", "fit"])
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_doubt_is_the_squared_share_of_the_gains_that_has_no_plain_cause(cause, share):
    th.manual_seed(0)
    offset, noise, signal = (th.randn(20_000, 2), *th.randn(2, 20_000, 1))
    signal = offset @ th.tensor([[0.6], [-0.8]]) if cause == "slope" else signal
    rest = (1 - share) ** 0.5 * noise
    gain = share**0.5 * signal + rest
    found = imagined_losses.doubt(gain, signal * (cause == "reward"), rest if cause == "fit" else gain, offset)
    assert found.item() == pytest.approx((1 - share) ** 2, abs=0.02)


def test_a_small_batch_does_not_mistake_noise_for_a_slope():
    th.manual_seed(0)
    gains = th.randn(200, 32, 1)
    assert np.mean([imagined_losses.doubt(gain, 0 * gain, gain, th.randn(32, 10)) for gain in gains]) > 0.8


@pytest.mark.parametrize(("length", "n_steps", "n_episodes"), [(10, 45, 9), (10**6, 45, 1), (10**6, 1500, 3)])
def test_centring_fades_with_all_the_episodes_seen_and_on_an_endless_task(length, n_steps, n_episodes, tmp_path):
    env = TimeLimit(Noise(VECTOR, NAF_CASE.action_space), length)
    NAF_CASE.model(env, gradient_steps=0).learn(n_steps).save(tmp_path / "model")
    model = NAF.load(tmp_path / "model", env).learn(n_steps)
    assert draw(model, 1, 0).extras["centring"].item() == pytest.approx(1 / n_episodes)


def test_an_update_uses_the_centring():
    model = NAF_CASE.model(batch_size=128).learn(50)
    with th.no_grad():
        model.q_net.advantage_net.biases[-1][:2] = 0.8
    batch = draw(model, 128, 0)
    free, pulled = (batch._replace(extras=batch.extras | {"centring": th.tensor(weight)}) for weight in (0.0, 1e4))
    assert loss_terms(model, pulled)["action_loss"] > 10 * loss_terms(model, free)["action_loss"]


@pytest.mark.parametrize(("length", "imagination", "expected"), [(50, None, 0), (500, None, 0.5), (500, False, 0)])
def test_the_noise_lasts_where_episodes_drag_on(length, imagination, expected):
    env = TimeLimit(Noise(VECTOR, NAF_CASE.action_space), length)
    model = NAF_CASE.model(env, imagination=imagination, gradient_steps=0).learn(300)
    noise = []
    for _ in range(3000):
        model.explorer.act(np.zeros((1, 3), np.float32), 1)
        noise.append(model.noise.last[0, 0])
    assert np.corrcoef(noise[1:], noise[:-1])[0, 1] == pytest.approx(expected, abs=0.05)


class Plant(Noise):
    """Two lags in one endless episode, whose set points need most of the actions' range, and may move."""

    def __init__(self, moves):
        super().__init__(spaces.Box(-2, 2, (4,)), spaces.Box(-1, 1, (2,)))
        self.moves, self.state = moves, np.float32([0, 0, 0.7, -0.7])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.state.copy(), {}

    def step(self, action):
        super().step(action)
        level, goal = self.state[:2], self.state[2:]
        level += 0.2 * (action - level)
        reward = -np.linalg.norm(level - goal)
        if self.moves and len(self.actions) % 40 == 0:
            goal[:] = self.np_random.uniform(-0.8, 0.8, 2)
        return self.state.copy(), reward, False, False, {}


@pytest.mark.parametrize("moves", [False, True])
def test_centring_does_not_keep_a_plant_from_its_set_point(moves):
    model, plant = NAF("MlpPolicy", Plant(moves), seed=0).learn(1_500), Plant(moves=False)
    rewards = [plant.step(greedy(model, plant.state))[1] for _ in range(40)]
    assert rewards[-1] > -0.25


@pytest.mark.parametrize(("advantage", "share"), [(0, 1), (1.25, 0.5), (2.5, 0), (100, 0)])
def test_real_returns_count_less_as_single_actions_matter_more(advantage, share):
    imagined, surprise = th.tensor([[30.0], [50.0]]), th.tensor([[4.0], [-2.0]])
    target = imagined_losses.value_target(imagined, imagined - advantage, imagined - advantage + surprise, 0.25)
    th.testing.assert_close(target, imagined + share * surprise)


@pytest.mark.parametrize("n_steps", [8, 25])
def test_a_transitions_chance_grows_linearly_with_its_recency(n_steps):
    model = NAF_CASE.model(make_vec_env(NAF_CASE.env, 2), buffer_size=20, learning_starts=100).learn(2 * n_steps)
    held = min(n_steps, 10)
    drawn = rows.recent(model.replay_buffer, 100_000, 0.5).online // 2
    oldest_first = np.bincount(drawn)[np.arange(n_steps - held, n_steps) % 10] / len(drawn)
    np.testing.assert_allclose(oldest_first, np.diff(np.linspace(0, 1, held + 1) ** 2), atol=0.005)


@pytest.mark.parametrize(
    ("n_actions", "space", "setting", "imagines"),
    [
        (2, VECTOR, None, True),
        (2, VECTOR, False, False),
        (1, VECTOR, None, True),
        (1, spaces.Dict({"a": VECTOR, "b": VECTOR}), None, True),
        (2, spaces.Discrete(3), None, False),
        (2, spaces.Box(-1, 1, (6000,)), None, False),
    ],
)
def test_it_imagines_by_default_on_vectors(n_actions, space, setting, imagines):
    case = Case(NAF, spaces.Box(-1, 1, (n_actions,)))
    policy = "MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy"
    model = case.model(case.env(space), policy, imagination=setting).learn(8)
    assert ("train/model_loss" in model.logger.name_to_value) == imagines


def test_settings_that_cannot_be_honoured_are_refused(tmp_path):
    with pytest.raises(ValueError, match="FlattenObservation"):
        NAF_CASE.model(NAF_CASE.env(spaces.Discrete(3)), imagination=True)
    with pytest.raises(ValueError, match="imagination must be one of"):
        NAF_CASE.model(imagination="no")
    with pytest.raises(ValueError, match="out of policy_kwargs"):
        NAF_CASE.model(policy_kwargs={"imagination": True})
    NAF_CASE.model(imagination=False).save(tmp_path / "plain")
    with pytest.raises(ValueError, match="built without a local model"):
        NAF.load(tmp_path / "plain", imagination=True)


def test_the_hold_of_a_log_is_its_share_of_the_steps():
    model = NAF_CASE.model(demonstrations=NAF_CASE.demos(), gradient_steps=0).learn(10)
    batch = draw(model, 64, 0.5)
    assert batch.extras["hold"].unique().tolist() == [30 / 40]
    terms, held, free = (
        loss_terms(model, batch._replace(extras=batch.extras | {"hold": th.tensor(hold)})) for hold in (0.75, 1.0, 0.0)
    )
    th.testing.assert_close(terms["cloning_loss"], 0.75 * held["cloning_loss"])
    th.testing.assert_close(terms["action_loss"], 0.25 * free["action_loss"])


def test_the_model_is_saved_and_can_be_switched_off(tmp_path):
    model = NAF_CASE.model().learn(20)
    model.save(tmp_path / "model")
    for imagination in (None, False):
        loaded = NAF.load(tmp_path / "model", NAF_CASE.env(), imagination=imagination)
        th.testing.assert_close(loaded.policy.state_dict(), model.policy.state_dict())
        assert ("train/model_loss" in loaded.learn(8).logger.name_to_value) == (imagination is None)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("imagination", [False, True])
def test_parameters_bring_their_model_or_the_lack_of_one(imagination, whole, tmp_path):
    source = NAF_CASE.model(imagination=imagination).learn(20)
    source.save(tmp_path / "source")
    copy = NAF_CASE.model(imagination=not imagination).learn(8)
    copy.imagination = None
    copy.set_parameters(tmp_path / "source" if whole else {"policy": source.policy.state_dict()}, exact_match=whole)
    copy.save(tmp_path / "copy")
    obs = observations(VECTOR)
    for model in (copy, NAF.load(tmp_path / "copy")):
        np.testing.assert_array_equal(greedy(model, obs), greedy(source, obs))
    assert copy.learn(8).tau == source.tau


def test_parameters_that_do_not_fit_leave_the_model():
    model, other = NAF_CASE.model(), NAF_CASE.model(imagination=False, policy_kwargs={"net_arch": [8]})
    with pytest.raises(RuntimeError, match="size mismatch"):
        model.set_parameters(other.get_parameters())
    assert model.policy.local_model is not None


def test_a_policy_with_its_own_arguments_and_optimiser_trains_the_model_and_nothing_else():
    class Policy(MlpPolicy):
        def __init__(self, observation_space, action_space, lr_schedule, net_arch):
            super().__init__(observation_space, action_space, lr_schedule, net_arch)
            self.optimizer = th.optim.Adam(self.q_net.advantage_net.parameters())

    model = NAF_CASE.model(policy=Policy).learn(6)
    local, value = weights(model.policy.local_model), weights(model.q_net.value_net)
    model.learn(20)
    assert th.cosine_similarity(local, weights(model.policy.local_model), 0) < 0.999
    assert th.equal(value, weights(model.q_net.value_net))


def test_a_subclass_keeps_its_own_target():
    class Nothing(NAFObjective):
        def next_value(self, policy, next_observations):
            calls.append(len(next_observations))
            return th.zeros(len(next_observations), 1)

    class Myopic(NAF):
        def make_objective(self, settings, offline):
            return Nothing(settings)

    with pytest.raises(TypeError, match="make_objective"):
        type("Old", (NAF,), {"_next_value": Nothing.next_value})

    calls = []
    Case(Myopic, NAF_CASE.action_space).model().learn(8)
    assert calls == [8] * 3


def test_the_actions_stay_where_they_are_until_a_reward_is_seen():
    model = NAF_CASE.model(Bandit(NAF_CASE.action_space, lambda action: 0)).learn(6)
    before = weights(model.q_net.advantage_net)
    assert th.equal(weights(model.learn(20).q_net.advantage_net), before)


def test_a_model_loaded_without_its_buffer_does_not_forget_its_values(tmp_path):
    model = NAF_CASE.model(learning_starts=499).learn(500)
    model.save(tmp_path / "model")
    loaded = NAF.load(tmp_path / "model", NAF_CASE.env(), learning_starts=5).learn(15)
    assert weights(loaded.q_net.value_net).norm() > 0.9 * weights(model.q_net.value_net).norm()


def test_it_finds_the_best_of_ten_coupled_actions_in_a_few_hundred_steps():
    best = np.linspace(-0.6, 0.6, 10)
    env = Bandit(spaces.Box(-1, 1, (10,)), lambda action: -np.linalg.norm(np.cumsum(action - best)))
    model = NAF("MlpPolicy", env, gradient_steps=4, seed=0).learn(500)
    assert env.reward(greedy(model, np.zeros(1, np.float32))) > 0.2 * env.reward(np.zeros(10))
