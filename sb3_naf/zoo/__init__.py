"""Our algorithms in rl-zoo. The zoo itself is optional, so it is imported only by ``register``."""

import importlib.util

__all__ = ["register"]


def register() -> None:
    """
    Add ``naf``, ``nac`` and the baselines to rl-zoo, with their settings and search spaces. Call it before the zoo's
    ``train()`` or ``enjoy()``. The zoo's own algorithms run as before, and a second call changes nothing.
    """
    if importlib.util.find_spec("rl_zoo3") is None:
        raise ModuleNotFoundError(
            'rl-zoo is not installed. It comes with the zoo extra: in the project\'s folder, run pip install ".[zoo]"',
            name="rl_zoo3",
        )
    from sb3_naf.zoo.hooks import install

    install()
