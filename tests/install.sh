#!/usr/bin/env bash
# Installs the committed code as a wheel and from a git URL, and trains with each, away from the checkout.
set -euo pipefail
repo=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
"${PYTHON:-python3}" -m venv venv
git clone -q "$repo" clone
venv/bin/pip wheel -q --no-deps -w dist ./clone
rm -rf clone
for source in dist/*.whl "git+file://$repo"; do
    venv/bin/pip install -q -c "$repo/requirements/pins.txt" "$source"
    venv/bin/python - <<'PY'
from importlib.resources import files

import gymnasium as gym
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_naf import NAF

model = NAF("MlpPolicy", gym.make("Pendulum-v1")).learn(2000)
mean, _ = evaluate_policy(model, model.get_env(), 30)
print(f"{files('sb3_naf')}: {model.num_timesteps} steps, return {mean:.0f}")
assert mean > -300
assert (files("sb3_naf") / "zoo" / "naf.yml").is_file()
PY
    venv/bin/sb3-naf --help > /dev/null
    venv/bin/pip uninstall -q -y sb3-naf
done
