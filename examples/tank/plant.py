"""A simulated tank in a process of its own, with dead time, a noisy and glitching sensor, and a historian."""

import csv
import sys
from collections import deque
from datetime import datetime, timedelta
from multiprocessing.connection import Listener

import numpy as np


class Tank:
    def __init__(self):
        self.rng, self.level, self.setpoint = np.random.default_rng(0), 50.0, 50.0
        self.pipe = deque([47.0] * 2)
        self.errors = []

    def step(self, valve):
        """Five seconds pass. Returns the level as it is read, and the set point."""
        self.pipe.append(valve)
        self.level = np.clip(self.level + 0.06 * self.pipe.popleft() - 0.4 * np.sqrt(self.level), 0, 100)
        self.errors.append(abs(self.level - self.setpoint))
        if len(self.errors) % 50 == 0:
            self.setpoint = self.rng.uniform(35, 65)
        return [np.nan if self.rng.random() < 0.005 else self.level + self.rng.normal(0, 0.2), self.setpoint]


def old_controller(reading):
    """A sluggish proportional controller."""
    return np.clip([47 + 1.2 * (reading[1] - reading[0])], 0, 100)


def write_history(tank, path):
    reading, valve, start = tank.step(47.0), 47.0, datetime(2026, 3, 2)
    with open(path, "w", newline="") as file:
        log = csv.writer(file, delimiter=";")
        log.writerow(["Timestamp", "Level", "Setpoint", "Valve"])
        for row in range(1500):
            if np.isfinite(reading[0]):
                valve = np.clip(old_controller(reading)[0] + tank.rng.normal(0, 4), 0, 100)
            level = f"{reading[0]:.2f}" if np.isfinite(reading[0]) else "I/O Timeout"
            log.writerow([start + timedelta(seconds=5 * row), level, f"{reading[1]:.2f}", f"{valve:.2f}"])
            reading = tank.step(valve)
    return reading


if __name__ == "__main__":
    address, history = sys.argv[1:]
    tank = Tank()
    reading = write_history(tank, history)
    with Listener(address) as listener:
        print("ready", flush=True)
        while True:  # the plant outlives each of its clients
            with listener.accept() as client:
                try:
                    while True:
                        request = client.recv()
                        if isinstance(request, float):
                            reading = tank.step(request)
                        client.send(tank.errors if request == "errors" else reading)
                except (EOFError, OSError):
                    pass
