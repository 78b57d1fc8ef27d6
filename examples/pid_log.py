"""From a PID controller's CSV log to a trained model, on a simulated water tank."""

import csv
from pathlib import Path

import gymnasium as gym
import numpy as np

from sb3_naf import NAF, load_demonstrations, record_demonstrations

LOG = Path("runs/tank_log.csv")
BATCH_SECONDS = 50


def tracking_reward(observations, actions, next_observations, terminated):
    return -np.abs(next_observations[..., 0] - next_observations[..., 1])


class Tank(gym.Env):
    """A pump (0 to 100 %) fills a draining tank. Observed: the level and its setpoint, in centimetres."""

    observation_space = gym.spaces.Box(0, 200, (2,), np.float32)
    action_space = gym.spaces.Box(0, 100, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.np_random.uniform(20, 120, 2).astype(np.float32)
        return self.obs, {}

    def step(self, action):
        before, (level, setpoint) = self.obs, self.obs
        level += 0.12 * action[0] - 0.6 * np.sqrt(level) + self.np_random.normal(0, 0.2)
        self.obs = np.float32([np.clip(level, 0, 200), setpoint])
        return self.obs, float(tracking_reward(before, action, self.obs, False)), False, False, {}


class PID:
    def reset(self):
        self.integral, self.last_error = 0.0, None

    def __call__(self, obs):
        error = obs[1] - obs[0]
        change = 0.0 if self.last_error is None else error - self.last_error
        self.integral, self.last_error = np.clip(self.integral + error, -200, 200), error
        return np.clip([40 + 2.0 * error + 0.15 * self.integral + 0.5 * change], 0, 100)


def make_tank():
    return gym.wrappers.TimeLimit(Tank(), BATCH_SECONDS)


def write_plant_log():
    """Stands for the plant's historian, which has its own column names and knows nothing of rewards."""
    runs = record_demonstrations(PID(), make_tank(), n_episodes=60, seed=0)
    LOG.parent.mkdir(exist_ok=True)
    with LOG.open("w", newline="") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerow(["Batch", "Second", "Level", "Setpoint", "Pump"])
        for row, (obs, action) in enumerate(zip(runs.observations, runs.actions, strict=True)):
            writer.writerow([*divmod(row, BATCH_SECONDS), *obs, *action])


def report(name, controller):
    runs = record_demonstrations(controller, make_tank(), n_episodes=30, seed=1)
    print(f"{name}: mean error {-runs.rewards.mean():.2f} cm")


write_plant_log()
demos = load_demonstrations(
    LOG,
    make_tank(),
    columns={"episode": "Batch", "step": "Second", "obs": ["Level", "Setpoint"], "action": "Pump"},
    reward_fn=tracking_reward,
    episode_end="truncated",  # a batch ends on the clock, not because the tank is done
)
model = NAF("MlpPolicy", make_tank(), demonstrations=demos, reward_fn=tracking_reward, seed=0)
report("PID", PID())
report("NAF, from the log alone", model.learn(0, progress_bar=True))
report("NAF, after 100 steps on the tank", model.learn(100, progress_bar=True))
model.save("runs/tank")
