import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from sb3_naf import NAF

A = np.array([[0.8, 0.3], [-0.2, 0.7]])
B = np.array([[0.5, 0.3], [0.0, 0.4]])
R = np.array([[0.6, 0.2], [0.2, 0.5]])
GAMMA = 0.9


class Linear(gym.Env):
    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(-2, 2, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 2)
        return self.x.astype(np.float32), {}

    def step(self, u):
        reward = -(self.x @ self.x + u @ R @ u)
        self.x = A @ self.x + B @ u
        return self.x.astype(np.float32), reward, False, False, {}


# A model's error in the reward near the set point adds up over the horizon, and shifts V as a whole.
@pytest.mark.parametrize(("steps", "largest_shift"), [("real", 0), ("corrected", 0.15), ("imagined", 0.15)])
def test_naf_recovers_the_riccati_gain_value_and_curvature(steps, largest_shift, request):
    if steps == "corrected":
        request.getfixturevalue("distrust")
    cost = np.eye(2)
    for _ in range(200):
        curvature = R + GAMMA * B.T @ cost @ B
        gain = GAMMA * np.linalg.solve(curvature, B.T @ cost @ A)
        cost = np.eye(2) + GAMMA * A.T @ cost @ (A - B @ gain)

    # One-step returns: longer ones would charge the exploration noise to the value.
    settings = {
        "n_steps": 1,
        "learning_starts": 100,
        "learning_rate": lambda p: 2e-3 * p,
        "imagination": steps != "real",
    }
    settings, n_steps = ({}, 120) if steps == "imagined" else (settings, 6000)
    model = NAF("MlpPolicy", TimeLimit(Linear(), 4), gamma=GAMMA, seed=0, **settings).learn(n_steps)

    x = np.random.default_rng(0).uniform(-0.8, 0.8, (200, 2)).astype(np.float32)
    u = model.predict(x, deterministic=True)[0]
    np.testing.assert_allclose(-np.linalg.lstsq(x, u, rcond=None)[0].T, gain, atol=0.03)
    value = -np.einsum("ni,ij,nj->n", x, cost, x)
    error = model.policy.value(x) - value
    assert np.abs(error - error.mean().clip(-largest_shift, largest_shift)).mean() < 0.05 * np.abs(value).mean()
    for offset in np.array([[0.5, 0.5], [0.5, -0.5]]):
        loss = model.policy.value(x) - model.policy.q_value(x, u + offset)
        np.testing.assert_allclose(loss.mean(), offset @ curvature @ offset, rtol=0.08)
