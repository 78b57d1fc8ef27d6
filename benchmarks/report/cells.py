"""One method's seeds on one task, and the measures taken from them."""

import numpy as np

HOLD = 3


class Cell:
    """Only the seeds that share the newest one's settings, and only as far as all of them ran."""

    def __init__(self, results):
        results = sorted(results, key=lambda result: result["date"])
        self.runs = [result for result in results if result["hash"] == results[-1]["hash"]]
        shortest = min(self.runs, key=lambda result: result["budget"])
        self.budget, self.steps = shortest["budget"], shortest.get("steps", [])

    def __len__(self):
        return len(self.runs)

    def each(self, name):
        return [run[name] for run in self.runs if name in run]

    def at(self, step, name="scores", partly=False):
        """Each seed's first value from that step on, if all got there. With ``partly``, of those that did."""
        runs = [run for run in self.runs if name in run and step <= (run["budget"] if partly else self.budget)]
        return [run[name][np.searchsorted(run["steps"], step)] for run in runs]

    def curves(self, name="scores"):
        return np.array([self.at(step, name) for step in self.steps if step <= self.budget]).T

    @property
    def final(self):
        return self.at(self.budget)

    def _verdicts(self):
        """Each seed's run, and whether each of its scores is at the threshold."""
        for run in self.runs:
            scores = run["scores"][: np.searchsorted(run["steps"], self.budget) + 1]
            yield run, [score >= run["threshold"] for score in scores]

    def held(self, clock="steps"):
        """What each seed had spent at the first of three evaluations in a row at its threshold, or infinity."""
        starts = [(run, _first_held(reached)) for run, reached in self._verdicts()]
        return [np.inf if start is None else run[clock][start] for run, start in starts]

    def n_kept(self):
        """The seeds that held the threshold, and never fell below it after that."""
        return sum((i := _first_held(reached)) is not None and all(reached[i:]) for _, reached in self._verdicts())

    def soonest(self, clock):
        """As ``held``, but a seed that never did gives the least that it could have spent, had its run gone on."""
        return [
            run[clock][min(_first_held(reached + [True] * HOLD), len(reached) - 1)] for run, reached in self._verdicts()
        ]

    def lowest_from(self, step):
        """The lowest score of any seed from that step on, if they got there."""
        return min((score for later in self.steps if later >= step for score in self.at(later)), default=None)

    def cost_over(self, old):
        """Each seed's cost of learning, as a multiple of the old controller's on the same machine and steps."""
        theirs = dict(zip(old.each("seed"), old.at(self.budget, "costs"), strict=False))
        pairs = zip(self.each("seed"), self.at(self.budget, "costs"), strict=False)
        return [cost / theirs[seed] for seed, cost in pairs if theirs.get(seed)]


def _first_held(reached):
    return next((i for i in range(len(reached) - HOLD + 1) if all(reached[i : i + HOLD])), None)


def origin(runs):
    """The package's versions and the commits that measured them, from the first to the last."""
    ends = [end(runs, key=lambda run: run["date"]) for end in (min, max)]
    versions, commits = (
        dict.fromkeys(run["versions"]["sb3-naf"] for run in ends),
        dict.fromkeys(run["commit"] for run in ends),
    )
    return f"{' to '.join(versions)} `{'..'.join(commits)}`"


def cells_of(results):
    """By task, and then by method and log."""
    groups = {}
    for (task, method, log, _), result in results.items():
        groups.setdefault(task, {}).setdefault((method, log), []).append(result)
    return {task: {row: Cell(seeds) for row, seeds in rows.items()} for task, rows in groups.items()}


def best(cells):
    """The name of the soonest to hold the threshold, or else of the one that ends highest."""

    def rank(name):
        cell = cells[name]
        return np.inf if cell.runs[0]["threshold"] is None else np.median(cell.held()), -np.mean(cell.final)

    return min(cells, key=rank)


def worst_dip(scores, random_score):
    """The most that a curve falls below its best so far, as a share of that one's gain over a random policy."""
    gains = np.maximum(np.subtract(scores, random_score), 0)
    pairs = zip(gains, np.maximum.accumulate(gains), strict=True)
    return max((1 - gain / most for gain, most in pairs if most > 0), default=1)
