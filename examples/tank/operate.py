"""The script that runs the tank. Started again after a crash, it carries on where it was."""

import sys
from multiprocessing.connection import Client
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box
from plant import old_controller

from sb3_naf import NAF, Controller, Limits, load_demonstrations

SHADOW_STEPS, ALL_STEPS = 50, 400
address, folder = sys.argv[1], Path(sys.argv[2])
spaces = Box(0, 100, (2,)), Box(0, 100, (1,))


def reward(observations, actions, next_observations, terminated):
    return -np.abs(next_observations[:, 0] - observations[:, 1])


columns = {"obs": ["Level", "Setpoint"], "action": "Valve"}
log = load_demonstrations(folder / "historian.csv", spaces, columns=columns, reward_fn=reward, episode_end="truncated")
train, held_out = log.split(0.2)
limits = Limits(max_change=20.0, max_drift=30.0, observations=Box(20, 80, (2,)))
model = NAF("MlpPolicy", None, demonstrations=train, reward_fn=reward, history=3, limits=limits, seed=0)

with Client(address) as plant, Controller(model, journal=folder / "journal") as controller:

    def send(request):
        plant.send(request)
        return plant.recv()

    print(f"Starting at step {model.num_timesteps}: {model.assess(held_out)}", flush=True)
    reading, valve = send("read"), np.array([47.0])
    while model.num_timesteps < ALL_STEPS:
        action = controller.ask(reading)
        if model.num_timesteps >= SHADOW_STEPS:
            valve = action
        elif np.isfinite(reading).all():  # in the shadow, the old controller still runs the plant
            valve = old_controller(reading)
        reading = send(float(valve[0]))
        controller.tell(reading, applied_action=valve)
        print(f"step {model.num_timesteps}", flush=True)

model.export(folder / "policy.onnx")
print(f"Exported. {model.n_glitches} readings were glitches.")
