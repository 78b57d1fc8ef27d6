import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("rl_zoo3")
pytest.importorskip("seaborn")
pytest.importorskip("scipy")


def test_the_zoos_plot_scripts_read_runs_with_default_flags(train, record, enjoy, monkeypatch):
    from matplotlib import pyplot as plt
    from rl_zoo3.cli import main

    def plot(flags):
        plt.close("all")
        monkeypatch.setattr(sys, "argv", ["rl_zoo3", *flags.split()])
        main()
        return plt.figure(plt.get_fignums()[0]).gca().lines

    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", lambda: None)
    record("demos")
    settings = "-params demonstrations:demos offline_steps:5 train_freq:100 gradient_steps:1"
    runs = [train(f"-n 1000 --seed {seed} {settings}") for seed in range(2)]
    assert "best_model.zip" in enjoy("--load-best")

    curves = plot("plot_train -a naf -e ZooLine -f logs -w 5")
    assert [curve.get_xdata()[-1] for curve in curves] == [1000, 1000]

    expected = np.mean([np.load(run / "evaluations.npz")["results"] for run in runs], axis=(0, 2))
    plot("all_plots -a naf -e ZooLine -f logs -o table")
    table = pickle.loads(Path("table.pkl").read_bytes())
    assert list(table["ZooLine"]["NAF-logs"]["timesteps"]) == [500, 1000]

    (curve,) = plot("plot_from_file -i table.pkl")
    np.testing.assert_allclose(curve.get_ydata(), expected)
