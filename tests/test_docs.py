"""The manual's snippets and the examples run, and its links lead somewhere."""

import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/{p}.md"
            for p in ("naf", "nac", "training", "saving", "sb3", "baselines", "from_a_log", "recording", "machine")
        ),
    ],
)
def test_snippets(page):
    snippets, namespace = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S), {}
    assert snippets
    for snippet in snippets:
        exec(snippet, namespace)


def test_links():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (page, anchor)


def run_example(monkeypatch, name, *args):
    monkeypatch.setattr(sys, "argv", [name, *args])
    return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_the_classic_run_saves_a_model_that_the_second_example_plays(monkeypatch):
    model = run_example(monkeypatch, "classic_naf.py", "--episodes", "2")["model"]
    assert (model.tau, model.policy.exploration_std) == (1, 0)
    assert -2000 < run_example(monkeypatch, "play_classic_naf.py")["mean"] < 0


def test_the_pid_log_becomes_a_better_controller(monkeypatch, capsys):
    run_example(monkeypatch, "pid_log.py")
    pid, _, trained = map(float, re.findall(r"mean error ([\d.]+)", capsys.readouterr().out))
    assert trained < pid
