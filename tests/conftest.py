import os

import pytest
import torch as th

from sb3_naf.learning.planner import Planner
from tests.toys import CASES

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
os.environ.setdefault("OMP_NUM_THREADS", "1")
th.set_num_threads(1)


@pytest.fixture
def distrust(monkeypatch):
    """No model of the machine is fitted or trusted, so every update is on replayed steps."""
    monkeypatch.setattr(Planner, "trust", 0.0)
    monkeypatch.setattr(Planner, "refresh", lambda planner: None)


@pytest.fixture(params=CASES, ids=str)
def case(request):
    """Each algorithm in turn, with an action space that it takes."""
    return request.param
