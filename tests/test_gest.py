"""The generator, in the real Xopt."""

import numpy as np
import pytest

xopt = pytest.importorskip("xopt")

from gest_api.vocs import VOCS  # noqa: E402

from sb3_naf import Limits  # noqa: E402
from sb3_naf.gest import NAFGenerator  # noqa: E402

PROBLEM = {"variables": {"a": [0, 4], "b": [-1, 1]}, "objectives": {"size": "MINIMIZE"}, "observables": {"offset"}}


def beam(point):
    assert point["energy"] == 7
    return {"size": (point["a"] - 3) ** 2 + (point["b"] + 0.5) ** 2, "offset": point["a"] - 3}


def test_xopt_tunes_within_the_limits_and_a_new_run_carries_on(tmp_path):
    def start():
        vocs, limits = VOCS(**PROBLEM, constants={"energy": 7}), Limits(max_change=0.5)
        generator = NAFGenerator(vocs, tmp_path, limits=limits, learning_starts=20, gradient_steps=5, seed=0)
        return xopt.Xopt(generator=generator, evaluator=xopt.Evaluator(function=beam))

    first, second = start(), start()
    with pytest.raises(ValueError, match="present settings first"):
        first.step()
    first.evaluate_data({"a": 0.5, "b": 0.9})
    for run, n_steps in ((first, 100), (second, 20)):
        for _ in range(n_steps):
            run.step()
        run.generator.finalize()
    points = np.vstack([run.data[["a", "b"]] for run in (first, second)])
    assert np.abs(np.diff(points, axis=0)).max() <= 0.5 and second.generator.model.num_timesteps == 120
    best, state = points[0], None
    for step in range(15):
        reading = np.append(best, best[0] - 3)
        best, state = second.generator.model.predict(reading, state, episode_start=step == 0, deterministic=True)
    assert beam({"a": best[0], "b": best[1], "energy": 7})["size"] < 0.01 * first.data["size"].iloc[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"objectives": {}}, "one objective"),
        ({"constraints": {"loss": ["LESS_THAN", 1]}}, "observables"),
        ({"variables": {"a": {1, 2}}}, "a must have a range"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(ValueError, match=message):
        NAFGenerator(VOCS(**PROBLEM | change))
