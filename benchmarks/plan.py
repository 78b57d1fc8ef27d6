"""Which runs the benchmark has, the most telling ones first."""

from dataclasses import replace
from itertools import product

from benchmarks.methods import LONG_RUN, METHODS, sb3
from benchmarks.runs import Run

SEEDS = range(5)
# These run on every task and from every log. One that is given `reward_fn=True` skips the tasks that have none.
OURS = ("NAF", "NAC", "NAF with reward_fn")
STRONGEST, STOCK = ("DroQ", "CrossQ"), ("SAC", "TQC", "TD3", "DDPG")
# With NAF's widths and batch, and compiled, it is the closest rival in CPU time.
QUICKEST = "Small SBX SAC"
OFFLINE, SMALL = ("TD3+BC", "IQL"), ("Small IQL", "Small TD3+BC", "Small AWAC", "Small SAC")
CLONES = ("Mean cloning", "Median cloning")
SHORT = 1000


def applies(task, method):
    settings = method.resolved(task)
    if settings.get("reward_fn") and task.reward_fn is None:
        return False
    if method.name.endswith("short warm-up"):
        return sb3.zoo_entry(settings["algorithm"], task.env_id).get("learning_starts", 0) > settings["learning_starts"]
    return {"SVD": task.linear, "Bayesian optimisation": task.knobs}.get(method.name, True)


def runs(tasks, names, seeds=SEEDS, steps=float("inf"), logs=None):
    """Seed by seed. ``logs`` is a slice of each task's kinds of log, and ``steps`` shortens the budget."""
    return [
        Run(task, METHODS[name].on(log), seed, min(task.budget, METHODS[name].max_steps, steps))
        for seed, name, task in product(seeds, names, tasks)
        for log in ([None] if logs is None else list(task.logs)[logs])
        if applies(task, METHODS[name])
    ]


def of_kind(tasks, *kinds):
    return [task for task in tasks.values() if task.kind in kinds]


def short_plan(tasks):
    """About a quarter of an hour on one core."""
    logged = of_kind(tasks, "accelerators", "plants")
    machines = [task for task in logged if "noisy" in task.logs]
    return [
        *runs(logged, ["Old controller", "Tuned controller", "SVD"]),
        *runs(machines, ["NAF"]),
        *runs(logged, ["Mean cloning", "NAF"], SEEDS[:2], SHORT, logs=slice(1)),
        *runs(machines, ["SAC"], SEEDS[:1], SHORT),
    ]


def full_plan(tasks):
    """A run may come twice, and is then made once: first with a short budget, and later with its whole one."""
    logged, every_log = of_kind(tasks, "accelerators", "plants"), slice(None)
    # FERMI's twins are nearly one machine, so only the first is learnt without a log.
    machines = [task for task in logged if "noisy" in task.logs]
    gym_tasks, from_logs = of_kind(tasks, "classic", "locomotion"), of_kind(tasks, "logs")
    locomotion = of_kind(tasks, "locomotion")
    beam, pendulum, first = [tasks["BeamSteering"]], [tasks["Pendulum"]], SEEDS[:1]
    several_actions = [tasks[name] for name in ("Reacher", "LunarLanderContinuous", "HalfCheetah", "Hopper")]
    return [
        *short_plan(tasks),
        *runs(machines, OURS),
        *runs(logged, ["Mean cloning", "NAF"], SEEDS, SHORT, logs=slice(1)),
        *runs([task for task in machines if not task.linear], ["Bayesian optimisation"]),
        *runs(machines, ["Bayesian optimisation"], steps=50),
        *runs(machines, STRONGEST, first, SHORT),
        *runs(pendulum, STRONGEST, first, 2 * SHORT),
        *runs(logged, ["Mean cloning", *OURS], first, SHORT, logs=every_log),
        *runs(logged, ["TD3+BC"], first, SHORT, logs=slice(1)),
        *runs(machines, STOCK, SEEDS, SHORT),
        *runs(logged, ["Mean cloning", *OURS], SEEDS, SHORT, logs=every_log),
        *runs(machines, STRONGEST, SEEDS, SHORT),
        *runs([tasks["Tank"]], ["NAF, history=4"], SEEDS, SHORT, logs=slice(1)),
        *runs(of_kind(tasks, "limits"), ["NAF, history=4, level limited"], range(20), logs=every_log),
        *runs(of_kind(tasks, "faults"), ["NAF"]),
        *runs([*machines, *of_kind(tasks, "classic")], [QUICKEST]),
        *runs(beam, OURS, range(10)),
        *runs(pendulum, OURS, range(20)),
        *runs(gym_tasks, OURS),
        *runs(locomotion, ["NAF, zoo settings"]),
        *(run._replace(budget=LONG_RUN) for run in runs(locomotion, ["NAF, zoo settings, long run"], first)),
        *runs(of_kind(tasks, "discrete"), ["NAC", "DQN"]),
        *runs(from_logs, ["Random policy"], first),
        *runs(from_logs, [*OURS, *CLONES], logs=every_log),
        *runs([tasks["Swing-up"]], OURS, logs=every_log),
        *runs([tasks["CartPole"], tasks["Acrobot"]], ["NAC"], logs=every_log),
        *runs([task for task in of_kind(tasks, "units") if not task.logs], ["NAF"]),
        *runs(of_kind(tasks, "units"), ["NAC"], logs=every_log),
        *runs(logged, OFFLINE, SEEDS, SHORT, logs=every_log),
        *runs(machines, ["Bayesian optimisation", *STRONGEST, *STOCK]),
        *runs(beam, [f"{name}, 10 updates" for name in ("NAF", "NAC", "NAF, no imagination", "Published NAF", *STOCK)]),
        *runs(gym_tasks, [*STRONGEST, *(name + end for name in ("CrossQ", *STOCK) for end in (", short warm-up", ""))]),
        *runs(of_kind(tasks, "classic"), ["Published NAF"]),
        *runs(several_actions, ["NAF, no imagination"]),
        *runs(from_logs, [*OFFLINE, *SMALL], logs=every_log),
    ]


def shrunk(run):
    """A few steps and updates of a run, to check that it works."""
    method = replace(run.method, offline=run.method.offline and (2,))
    if method.ours and method.log:
        method = replace(method, settings=method.settings | {"offline_steps": 2})
    return Run(replace(run.task, n_episodes=2), method, run.seed, min(run.budget, 12))
