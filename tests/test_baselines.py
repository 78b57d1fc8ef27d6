"""Each baseline against an answer worked out without it."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.env_util import make_vec_env

from sb3_naf import NAC, Batch, record_demonstrations
from sb3_naf.baselines import BC, PCL, DQfD, QLearning, SoftQLearning, losses
from tests.toys import (
    CHOICES,
    VECTOR,
    Bandit,
    Case,
    Each,
    Noise,
    draw,
    greedy,
    loss_terms,
    observations,
    only,
    random_demos,
    weights,
)

GAMMA, ALPHA = 0.8, 0.7
# By state and action. State 3 is the end.
NEXT = np.array([[1, 2], [0, 3], [2, 1]])
REWARD = np.array([[0.0, 1.0], [-1.0, 3.0], [0.5, -2.0]])
STATES, ACTIONS = np.repeat(np.arange(3), 2), np.tile(np.arange(2), 3)


class Table(gym.Env):
    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(3))
        return self.state, {}

    def step(self, action):
        reward, self.state = REWARD[self.state, action], int(NEXT[self.state, action])
        return self.state, reward, self.state == 3, False, {}


def value_iteration(maximum):
    values = np.zeros(4)
    for _ in range(200):
        q_values = REWARD + GAMMA * values[NEXT]
        values[:3] = maximum(q_values)
    return q_values, values[:3]


def hard(q_values):
    return q_values.max(1)


def soft(q_values):
    return ALPHA * np.log(np.exp(q_values / ALPHA).sum(1))


@pytest.mark.parametrize(
    ("algorithm", "maximum", "settings"),
    [
        (QLearning, hard, {"n_steps": 1}),
        (SoftQLearning, soft, {"n_steps": 1, "ent_coef": ALPHA}),
        # Path consistency holds along any actions, so longer paths of random ones must not bias it.
        (PCL, soft, {"n_steps": 3, "ent_coef": ALPHA}),
    ],
)
def test_random_play_teaches_what_value_iteration_finds(algorithm, maximum, settings):
    env = TimeLimit(Table(), 5)
    settings = {"gamma": GAMMA, "tau": 0.2, "batch_size": 64, "learning_rate": lambda left: 5e-3 * left, **settings}
    model = Case(algorithm, env.action_space).model(env, demonstrations=random_demos(env, 60), **settings)
    policy, (q_values, values) = model.pretrain(900).policy, value_iteration(maximum)
    np.testing.assert_allclose(policy.q_value(STATES, ACTIONS), q_values.ravel(), atol=0.08)
    np.testing.assert_allclose(policy.value(np.arange(3)), values, atol=0.08)


def set_q(network, value, advantages):
    """Make the network's outputs the same in every state."""
    with th.no_grad():
        for trunk, outputs in ((network.value_net, [value / network.value_gain]), (network.advantage_net, advantages)):
            trunk.weights[-1].zero_()
            trunk.biases[-1].copy_(th.tensor(outputs))


def test_dqfds_losses_by_hand():
    model = DQfD("MlpPolicy", Noise(VECTOR, spaces.Discrete(3)), margin_coef=2.0, device="cpu")
    set_q(model.q_net, 5.0, [1.0, 3.0, 2.5])  # Q = 3, 5, 4.5
    set_q(model.q_net_target, 10.0, [4.0, 0.0, 0.0])  # Q' = 10, 6, 6, and double Q takes the second
    obs = th.zeros(3, 3)

    def column(*values):
        return th.tensor(values)[:, None]

    first_step = {"rewards": column(1.0, 0, 2), "next_observations": obs, "discounts": column(0.5, 0.5, 0)}
    batch = Batch(obs, column(0, 1, 2), column(2.0, 1, 2), obs, column(0.25, 0, 0), column(1.0, 1, 0))
    terms = loss_terms(model, batch._replace(extras=first_step, rows=th.arange(3)))
    # The targets are 4, 3, 2 after one step, and 3.5, 1, 2 after n.
    assert terms.pop("td_errors").flatten().tolist() == pytest.approx([1, 2, 2.5])
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(
        {
            "td_loss": (1 + 4 + 6.25) / 2 / 3,
            "n_step_loss": (0.25 + 16 + 6.25) / 2 / 3,
            "margin_loss": 2 * ((5.8 - 3) + (5.3 - 5) + 0) / 3,
        }
    )


def test_the_margin_adds_over_factors():
    factors = [th.tensor([[0.0, 2.0]]), th.tensor([[1.0, 0.5, 0.0]])]
    loss = losses.large_margin(factors, th.tensor([[0, 0]]), th.ones(1, 1), margin=0.8)
    assert loss.item() == pytest.approx(2.8 + 0.3)


def test_dqfd_puts_unseen_actions_a_margin_below_in_the_rewards_scale():
    env = Bandit(CHOICES, lambda action: -50.0)
    demos = record_demonstrations(lambda obs: 1, env, 20, seed=0)
    model = Case(DQfD, CHOICES).model(env, demonstrations=demos, learning_rate=lambda left: 5e-3 * left).pretrain(300)
    shown, *unseen = (model.policy.q_value(demos.observations, np.full(20, action)) for action in (1, 0, -1))
    np.testing.assert_allclose(shown, -50, atol=3)
    assert 0.8 * 50 - 1 < (shown - np.maximum(*unseen)).min() < 1.5 * 50


def test_weight_decay_adds_its_gradient_and_keeps_the_fused_step():
    def step(weight_decay, **policy_kwargs):
        case = Case(DQfD, CHOICES)
        model = case.model(demonstrations=case.demos(), weight_decay=weight_decay, policy_kwargs=policy_kwargs)
        before = weights(model.q_net)
        return model.pretrain(1), before

    (decayed, before), (plain, _) = (step(rate, optimizer_class=th.optim.SGD) for rate in (10.0, 0.0))
    th.testing.assert_close(weights(decayed.q_net) - weights(plain.q_net), -1e-3 * 10 * before)
    assert step(1e-5)[0].learner.updater.adam is not None


class Counting(Noise):
    """The observation and the reward count the steps, of which an episode has four."""

    def __init__(self):
        super().__init__(spaces.Box(0, 4, (1,), np.float32), spaces.Discrete(2))

    def reset(self, **kwargs):
        self.count = 0
        return np.float32([0]), {}

    def step(self, action):
        self.count += 1
        return np.float32([self.count]), float(self.count), self.count == 4, False, {}


def counted_batch(algorithm):
    """Demonstrations beside two environments, whose ring has wrapped and ends after step 2 of an episode."""
    settings = {"n_steps": 3, "gamma": 0.5, "buffer_size": 14, "gradient_steps": 0, "offline_steps": 0}
    case = Case(algorithm, spaces.Discrete(2))
    model = case.model(make_vec_env(Counting, 2), demonstrations=random_demos(Counting(), 2), **settings).learn(20)
    return draw(model, 300, 0.5)


def test_pcls_paths_follow_their_episode_and_stop_with_it():
    batch = counted_batch(PCL)
    start, end, discounts = batch.observations, batch.next_observations, batch.extras["discounts"]
    later = start + th.tensor([1, 2], device=start.device)
    assert set((end - start).flatten().tolist()) == {1, 2, 3}
    assert th.equal(discounts, (later < end) * 0.5 ** (later - start))
    assert th.equal(batch.extras["observations"][:, :, 0][later < end], later[later < end])


def test_dqfds_two_returns_start_at_the_same_step():
    batch = counted_batch(DQfD)
    following = batch.observations + 1
    assert th.equal(batch.extras["next_observations"], following) and th.equal(batch.extras["rewards"], following)
    assert th.equal(batch.extras["discounts"], 0.5 * (following < 4))
    assert (batch.next_observations - batch.observations).max() == 3


@only(DQfD, PCL)
def test_a_loaded_buffer_of_another_class_gives_single_steps(case):
    model = case.model(prioritized_replay=False)
    model.replay_buffer = NStepReplayBuffer(50, model.observation_space, model.action_space, n_steps=3)
    batch = draw(model.learn(20), 50, 0.0)
    assert batch.extras is None and batch.discounts.unique().tolist() == pytest.approx([0.99])


def test_bc_clones_the_frequencies_then_learns_from_rewards():
    rng = np.random.default_rng(0)
    states = np.float32(rng.choice([-1, 1], (400, 1)))
    actions = np.where(states[:, 0] > 0, *(rng.choice(3, 400, p=p) for p in ([0.7, 0.2, 0.1], [0.1, 0.6, 0.3])))
    log = {"observations": states, "next_observations": states, "actions": actions, "terminals": np.ones(400, bool)}
    env = Bandit(spaces.Discrete(3), lambda action: action == 2)
    settings = {"batch_size": 128, "learning_rate": lambda left: 1e-2 * left}
    model = Case(BC, env.action_space).model(env, demonstrations={**log, "rewards": 1.0 * (actions == 2)}, **settings)
    both = np.float32([[1], [-1]])
    cloned = model.pretrain(400).q_net(th.tensor(both, device=model.device)).log_probs()[0].exp().detach().cpu()
    for (state,), found in zip(both, cloned, strict=True):
        shown = actions[states[:, 0] == state]
        np.testing.assert_allclose(found, np.bincount(shown) / len(shown), atol=0.03)
    assert greedy(model, both).tolist() == [0, 1]
    np.testing.assert_allclose(model.learn(300).policy.q_value(both, np.array([2, 2])), 1, atol=0.1)
    assert greedy(model, both).tolist() == [2, 2]


@only(QLearning, SoftQLearning, DQfD, PCL, BC)
@pytest.mark.parametrize(
    ("space", "best"),
    [(spaces.MultiDiscrete([3, 2], start=[1, -2]), [3, -2]), (spaces.MultiBinary(2), [1, 0])],
    ids=["MultiDiscrete", "MultiBinary"],
)
def test_the_best_choice_of_each_factor_is_found(case, space, best):
    env = Bandit(space, lambda action: np.sum(action == best))
    model = case.model(env, learning_starts=40, batch_size=32, learning_rate=1e-2).learn(140)
    assert greedy(model, np.float32([0])).tolist() == best


@only(QLearning, DQfD, BC)
def test_the_hard_methods_value_is_the_best_q(case):
    policy, obs = case.model().learn(30).policy, observations(VECTOR)
    q_values = np.array([policy.q_value(obs, np.full(len(obs), action)) for action in (-1, 0, 1)])
    np.testing.assert_allclose(policy.value(obs), q_values.max(0), atol=1e-6)
    np.testing.assert_array_equal(greedy(policy, obs), q_values.argmax(0) - 1)


def test_epsilon_follows_its_schedule_in_training_and_is_final_in_predict():
    settings = {"exploration_final_eps": 0.3, "exploration_fraction": 0.5, "gradient_steps": 0, "buffer_size": 800}
    model = Case(QLearning, CHOICES).model(**settings)
    set_q(model.policy.acting_net, 0.0, [1.0, 0.0, 0.0])
    predicted = []

    def predict(callback):
        if callback.num_timesteps == 10:
            predicted.extend(model.predict(np.zeros((2000, 3), np.float32))[0])

    other = model.learn(800, Each(predict)).replay_buffer.actions[:800].flatten() != -1
    assert [other[:400].mean(), other[400:].mean()] == pytest.approx([0.65 * 2 / 3, 0.2], abs=0.06)
    assert np.mean(np.array(predicted) != -1) == pytest.approx(0.2, abs=0.03)


def test_refusals(tmp_path):
    for name in ("margin", "margin_coef", "weight_decay"):
        with pytest.raises(ValueError, match=name):
            Case(DQfD, CHOICES).model(**{name: -1})
    with pytest.raises(ValueError, match="no entropy bonus"):
        Case(BC, CHOICES).model(ent_coef=0.1)
    with pytest.raises(ValueError, match="Use NAF or NAC"):
        PCL("MlpPolicy", "Pendulum-v1")
    for saver, loader in ((NAC, QLearning), (QLearning, NAC), (NAC, PCL), (PCL, NAC)):
        Case(saver, CHOICES).model().save(tmp_path / "model")
        with pytest.raises(ValueError, match="another algorithm's policy"):
            loader.load(tmp_path / "model")
