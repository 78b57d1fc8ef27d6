"""From a historian's CSV to an assessed policy, shadow running, live learning, a kill, a restart and an export."""

import subprocess
import sys
import tempfile
from contextlib import ExitStack
from multiprocessing.connection import Client
from pathlib import Path

import numpy as np
import onnxruntime

HERE = Path(__file__).parent


def start(stack, script, *arguments):
    process = subprocess.Popen([sys.executable, HERE / script, *arguments], stdout=subprocess.PIPE, text=True)
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def operate(kill_at=None):
    with ExitStack() as stack:
        process = start(stack, "operate.py", address, folder)
        for line in process.stdout:
            if line == f"step {kill_at}\n":
                print(f"Killing the script at about step {kill_at}.")
                return
            if not line.startswith("step"):
                print(line, end="")
        if process.wait():
            sys.exit("The script failed.")


Path("runs").mkdir(exist_ok=True)
folder = Path(tempfile.mkdtemp(prefix="tank_", dir="runs"))
with ExitStack() as stack:
    address = f"{stack.enter_context(tempfile.TemporaryDirectory())}/plant"
    start(stack, "plant.py", address, folder / "historian.csv").stdout.readline()
    operate(kill_at=200)
    operate()

    # From here on, neither torch nor sb3_naf is needed.
    policy, plant = onnxruntime.InferenceSession(folder / "policy.onnx"), stack.enter_context(Client(address))
    state = np.zeros((1, policy.get_inputs()[1].shape[1]))
    plant.send("read")
    for _ in range(1000):
        action, state = policy.run(None, {"observation": np.float32([plant.recv()]), "state": state})
        plant.send(action.item())
    plant.recv()
    plant.send("errors")
    errors = np.array(plant.recv())

phases = {"The old controller": errors[:1500], "Learning": errors[1550:-1000], "The exported file": errors[-1000:]}
for name, part in phases.items():
    print(f"{name}: mean error {part.mean():.2f}")
print(f"The log, the journal and the policy are in {folder}.")
