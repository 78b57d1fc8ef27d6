import os

import pytest
import torch as th

from tests.toys import CASES

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
os.environ.setdefault("OMP_NUM_THREADS", "1")
th.set_num_threads(1)


@pytest.fixture(params=CASES, ids=str)
def case(request):
    """Each algorithm in turn, with an action space that it takes."""
    return request.param
