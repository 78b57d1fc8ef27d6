"""The benchmark's tasks."""

from benchmarks.tasks.beam import BEAM
from benchmarks.tasks.classic import CLASSIC, LOCOMOTION
from benchmarks.tasks.demonstrated import CHECKS, FROM_LOGS, IN_UNITS
from benchmarks.tasks.fermi import RUNS, fermi
from benchmarks.tasks.focusing import FOCUSING
from benchmarks.tasks.fodo import FODO
from benchmarks.tasks.masses import MASSES
from benchmarks.tasks.motor import MOTOR
from benchmarks.tasks.tank import TANK
from benchmarks.tasks.tclab import tclab


def load_tasks(public=None):
    """Each task by name. ``public`` is the folder of public data, which FERMI and TCLab read when they are used."""
    accelerators = [BEAM, FODO, FOCUSING, *(fermi(public, run) for run in RUNS)]
    plants = [MASSES, TANK, tclab(public), MOTOR]
    return {t.name: t for t in (*accelerators, *plants, *CLASSIC, *LOCOMOTION, *FROM_LOGS, *CHECKS, *IN_UNITS)}
