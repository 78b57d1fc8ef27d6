"""Logs of episodes, and the ways in which files are saved."""

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from sb3_naf.demonstrations import load_demonstrations
from tests.demonstrations.helpers import VECTOR, Noise, assert_same, random_demos

CLEAN = """episode,obs_0,obs_1,action_0,reward
0,0.5,-1.25,0.1,1.5
0,1.5,2.25,-0.2,2.5
0,2.5,3.25,,
1,3.5,4.25,0.3,3.5
1,4.5,5.25,0.4,4.5
1,5.5,6.25,,
"""
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def each_line(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


NOTES = each_line(CLEAN, lambda line: line + ",ok")


pytestmark = pytest.mark.filterwarnings("ignore:Kept")


@pytest.fixture
def read(tmp_path):
    def read(content, env=None, name="log.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_demonstrations(tmp_path / name, env or TimeLimit(Noise(), 2), **options)

    return read


def assert_clean(demos):
    assert demos.states.tolist() == [[0.5, -1.25], [1.5, 2.25], [2.5, 3.25], [3.5, 4.25], [4.5, 5.25], [5.5, 6.25]]
    assert demos.actions.ravel().tolist() == pytest.approx([0.1, -0.2, 0.3, 0.4])
    assert demos.rewards.tolist() == [1.5, 2.5, 3.5, 4.5]
    assert demos.truncated.tolist() == [False, True, False, True]


SAVED_AS = {
    "clean": CLEAN,
    "decimal commas": GERMAN,
    "quoted decimal commas": each_line(GERMAN, lambda line: '"' + line.replace(";", '","') + '"'),
    "tabs": GERMAN.replace(";", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "no final newline": CLEAN.strip(),
    "title": "Test rig\n\n" + CLEAN,
    "title with separators": "Rig 2, day 3; shift B\n# exported\n" + GERMAN,
    "padded title": "Test rig;;;;\n;;;;\n" + GERMAN,
    "sep line": "sep=;\n" + GERMAN,
    "units": CLEAN.replace("reward\n", "reward\n-,rad,rad/s,Nm,\n"),
    "names as words": CLEAN.upper().replace("_", " "),
    "spaces": CLEAN.replace(",", " , "),
    "empty rows": CLEAN.replace("2.5\n", "2.5\n\n,,,,\n  \n") + ",,,,\n",
    "extra columns": each_line(CLEAN, lambda line: f'note,{line},"a, b"'),
    "trailing separators below the header": each_line(CLEAN, lambda line: line + ",").replace("reward,", "reward"),
    "a note of two lines": NOTES.replace("1.5,ok", '1.5,"checked,\nfine"'),
    "inches": NOTES.replace("1.5,ok", '1.5,5" pipe'),
    "reversed columns": each_line(CLEAN, lambda line: ",".join(reversed(line.split(",")))),
    "short final rows": CLEAN.replace(",,\n", "\n"),
    "nan in final rows": CLEAN.replace(",,\n", ",nan,nan\n"),
    **{f"{word} in final rows": CLEAN.replace(",,\n", f",{word},{word}\n") for word in ("NA", "None", "null", "#N/A")},
    "title with quotes": '"Rig A" test log\n' + CLEAN,
    "title with quotes and separators": 'Day 3; "Rig A, left" arm\n' + GERMAN,
    "a note with quotes": NOTES.replace("1.5,ok", '1.5,"A" valve').replace("2.5,ok", '2.5,"a,""b"" c"'),
    "omitted notes and no final newline": CLEAN.replace("reward", "reward,note").strip(),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "Windows code page": ("Prüfstand 20 °C\n" + GERMAN).encode("cp1252"),
    "UTF-16": GERMAN.encode("utf-16"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "negatives in brackets": CLEAN.replace("-1.25", "(1.25)").replace("-0.2", "0.2-"),
    "a title of two lines in a cell": NOTES.replace("reward,ok", 'reward,"operator\nnote"'),
    "quotes after spaces": each_line(CLEAN, lambda line: '"' + line.replace(",", '", "') + '"'),
    "numbered from one": CLEAN.replace("obs_1", "obs_2").replace("obs_0", "obs_1").replace("action_0", "action"),
    "no episode column": each_line(CLEAN, lambda line: line.split(",", 1)[1]),
}


@pytest.mark.parametrize("variant", SAVED_AS)
def test_a_log_as_people_save_it(read, variant):
    assert_clean(read(SAVED_AS[variant]))


def test_a_file_name_is_not_a_pattern(read):
    read(CLEAN.replace("0.5", "9.5"), name="log1.CSV")
    assert_clean(read(CLEAN, name="log[1].CSV"))


def test_own_column_names(read):
    text = CLEAN.replace("episode,obs_0,obs_1,action_0,reward", "Run,Angle (rad),x',u,gain")
    columns = {"episode": "run", "obs": ["angle (rad)", "x'"], "action": "u", "reward": "gain"}
    assert_clean(read(text, columns=columns))
    with pytest.raises(ValueError, match=r"no column obs_0.*'Angle \(rad\)'.*columns="):
        read(text)
    with pytest.raises(ValueError, match="no column 'score'"):
        read(text, columns=columns | {"reward": "score"})
    with pytest.raises(ValueError, match="unknown keys"):
        read(text, columns={"state": "x"})


def test_dict_observations(read):
    env = TimeLimit(Noise(spaces.Dict(a=spaces.Box(-9, 9, (1,)), b=spaces.Box(-9, 9, (1,)))), 2)
    by_default = read(CLEAN.replace("obs_0,obs_1", "obs_b_0,obs_a"), env)
    assert (by_default.states["a"][0], by_default.states["b"][0]) == (-1.25, 0.5)
    assert_same(read(CLEAN, env, columns={"obs": {"a": "obs_1", "b": ["obs_0"]}}), by_default)


@pytest.mark.parametrize(
    ("text", "reason", "line", "rewards"),
    [
        (CLEAN.replace("2.25", "nan"), "empty cell", 3, [3.5, 4.5]),
        ("Title\n\n" + CLEAN.replace("\n1,", "\n\n1,").replace("5.25", "err"), "bad cell", 10, [1.5, 2.5]),
        (CLEAN.replace("-0.2", ""), "empty cell", 3, [1.5, 3.5, 4.5]),
        (CLEAN.replace("-0.2,2.5", ","), "empty cell", 3, [1.5, 3.5, 4.5]),
        (CLEAN.replace("\n1,4.5", "\n,4.5"), "empty cell", 6, [1.5, 2.5]),
        (CLEAN.replace("0,1.5,2.25,-0.2,2.5", "0,2.25,-0.2,2.5"), "line with too few or too many cells", 3, [3.5, 4.5]),
        (CLEAN.replace("0.3,3.5", "0,3,3.5"), "line with too few or too many cells", 5, [1.5, 2.5, 4.5]),
        (NOTES.replace("1.5,ok", '1.5,"two\nlines"').replace("5.25", "?"), "bad cell", 7, [1.5, 2.5]),
        (NOTES[: NOTES.index("4.5,ok") + 2], "last line that is no whole row", 6, [1.5, 2.5]),
        (CLEAN + "End of log\n", "last line that is no whole row", 8, [1.5, 2.5, 3.5, 4.5]),
        (CLEAN + "Total,18,19.5,0.6,12\n", "last line that is no whole row", 8, [1.5, 2.5, 3.5, 4.5]),
    ],
    ids=lambda value: str(value) if "\n" not in str(value) else "",
)
def test_a_fault_is_cut_out_and_reported_by_line(read, text, reason, line, rewards):
    demos = read(text, episode_end="truncated")
    assert demos.rewards.tolist() == rewards
    assert [(cut.reason, cut.count, cut.line) for cut in demos.report.cuts] == [(reason, 1, line)]


def test_files_joined_with_their_headers(read):
    demos = read(CLEAN + CLEAN)
    assert (demos.rewards.tolist(), bool(demos.report)) == ([1.5, 2.5, 3.5, 4.5] * 2, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("-0.2", "7"), r"episode 0, step 1 \(line 3\): action is 7"),
        (CLEAN.replace("0,1.5,2.25,-0.2,2.5\n", ""), r"\(line 2\).*does not end at the step limit.*episode_end="),
        (CLEAN + CLEAN.split("\n", 1)[1], "line 8: an earlier episode's name comes back"),
        (NOTES.replace("2.5,ok", '2.5,"ok'), "quote"),
        (NOTES.replace("2.5,ok", '2.5,"').replace("4.5,ok", '4.5,"'), "line 3: a quote opens here"),
        (CLEAN[:-14], "line 6: other episodes have a final observation row"),
        (CLEAN.replace("0.4,4.5", '0.4,"4,500"'), "line 6: reward is '4,500'.*thousands.*decimal="),
        (GERMAN.replace("0,4;4,5", "0,4;4.500"), "line 6: reward is '4.500'.*thousands.*decimal="),
        (CLEAN.replace("obs_1", "obs_2"), r"numbered \[0, 2\]"),
        (CLEAN.replace("episode", "Reward"), "more than one column is the reward"),
        (GERMAN.encode("utf-16-be"), "UTF-16.*Save it as UTF-8"),
        (CLEAN.replace(",", " "), "commas between cells"),
        (CLEAN.split("\n")[0], "no rows below the header"),
        ("", "empty"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "\n" not in value else "",
)
def test_a_fault_is_named_by_file_and_line(read, text, message):
    with pytest.raises(ValueError, match=rf"log\.csv.*{message}"):
        read(text)


def test_three_decimals_are_read_where_other_numbers_settle_the_mark(read):
    assert_clean(read(GERMAN.replace(";4,5\n", ";4,500\n")))
    assert_clean(read(CLEAN.replace(",4.5\n", ",4.500\n")))


@pytest.mark.parametrize(
    ("cell", "decimal", "value"),
    [("4.500", ",", 4500), ("4,500", ".", 4500), ("4.500,5", None, 4500.5), ("4 500,5", None, 4500.5)],
)
def test_thousands(read, cell, decimal, value):
    assert read(GERMAN.replace(";4,5\n", f";{cell}\n"), decimal=decimal).rewards.tolist() == [1.5, 2.5, 3.5, value]


@pytest.mark.parametrize(("header", "asked"), [("T-", "T+"), ("T", "T+"), ("x", "x'"), ("t", "T"), ("u1", "u-1")])
def test_a_name_is_not_taken_for_one_with_another_sign(read, header, asked):
    with pytest.raises(ValueError, match="there is no column"):
        read(CLEAN.replace("obs_0", header), columns={"obs": [asked, "obs_1"]})


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
def test_accents_in_titles_and_labels(read, encoding):
    text = CLEAN.replace("\n0,", "\nTür,").replace("\n1,", "\nTör,").replace("obs_0", "Füllstand °C")
    assert_clean(read(text.encode(encoding), columns={"obs": ["Füllstand °C", "obs_1"]}))


def test_labels_stay_text(read):
    for first, second in (("1_0", "10"), ("No", "0"), ("1.1", "1.10")):
        assert_clean(read(CLEAN.replace("\n1,", f"\n{second}|,").replace("\n0,", f"\n{first},").replace("|", "")))


def test_a_column_of_switches(read):
    text = "obs_0,obs_1,action,reward\nTrue,1,0,1\nFalse,2,0,2\nTRUE,3,,\n"
    assert read(text).states.tolist() == [[1, 1], [0, 2], [1, 3]]


DEMOS = random_demos(lengths=(3, 5, 4), terminal=(1, 0, 1))
ENV = TimeLimit(Noise(), 5)


def frame(*names):
    columns = {
        "episode": np.repeat(["b", "a", "c"], DEMOS.episode_lengths),
        "step": np.concatenate([np.arange(length) for length in DEMOS.episode_lengths]),
        "terminated": DEMOS.terminated,
        "truncated": DEMOS.truncated,
        "done": (DEMOS.terminated | DEMOS.truncated).astype(int),
    }
    table = pd.DataFrame({name: columns[name] for name in names if name in columns})
    table[["obs_0", "obs_1"]], table["action"], table["reward"] = DEMOS.observations, DEMOS.actions[:, 0], DEMOS.rewards
    if "next_obs" in names:
        table[["next_obs_0", "next_obs_1"]] = DEMOS.next_observations
    return table


@pytest.mark.parametrize(
    ("names", "options"),
    [
        ("episode terminated truncated", {}),
        ("episode terminated", {}),
        ("terminated truncated", {}),
        ("done", {}),
        ("done truncated", {}),
        ("done terminated", {}),
        ("step terminated", {}),
        ("terminated", {"max_episode_steps": 5}),
        ("episode", {"episode_end": "terminated"}),
        ("step", {"episode_end": "terminated"}),
    ],
)
def test_logs_without_final_rows_lose_only_the_last_step_before_a_time_limit(read, names, options):
    demos, kept = read(frame(*names.split()).to_csv(), ENV, **options), ~DEMOS.truncated
    assert demos.episode_lengths.tolist() == [3, 4, 4]
    for field in ("observations", "actions", "rewards", "terminated"):
        np.testing.assert_array_equal(getattr(demos, field), getattr(DEMOS, field)[kept])
    going_on = ~demos.terminated
    np.testing.assert_array_equal(demos.next_observations[going_on], DEMOS.next_observations[kept][going_on])


@pytest.mark.parametrize("names", ["next_obs terminated", "next_obs episode done"])
def test_next_obs_columns_in_every_kind_of_table(read, names):
    table = frame(*names.split())
    assert_same(read(table.to_csv(), ENV), DEMOS)
    assert_same(read(table.to_parquet(), ENV, name="log.parquet"), DEMOS)
    assert_same(load_demonstrations(table, ENV), DEMOS)


@pytest.mark.parametrize("flags", [[0, 1, 0], [0, 0, 1], [0, 1, 1], [None, True, None]])
def test_the_flag_may_be_on_the_last_step_or_the_final_row(read, flags):
    table = pd.DataFrame({"obs": [[0, 1], [2, 3], [4, 5]], "action": [[0], [1], None], "reward": [1, 2, None]})
    demos = read(table.assign(terminated=flags).to_parquet(), ENV, name="log.parquet")
    assert demos.next_observations.tolist() == [[2, 3], [4, 5]]
    assert demos.terminated.tolist() == [False, True]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (frame("episode"), r"\(line 4\): the data does not say.*episode_end="),
        (frame("episode", "truncated"), r"\(line 4\): the data does not say"),
        (frame("terminated"), "line 10: the step limit of 5 has passed.*max_episode_steps=5"),
        (frame("episode").assign(done=1), "line 2: this row ends its episode"),
        (frame("episode").assign(done=2), "line 2: done must be 0 or 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsettled_ends(read, table, message):
    with pytest.raises(ValueError, match=message):
        read(table.to_csv(), ENV)


@pytest.mark.parametrize(
    ("title", "value", "role", "cause"),
    [
        ("timestep", 0.05, "step", "different rows at one time"),
        ("step", "heat", "step", "not a number"),
        ("step", None, "step", "step is empty"),
        ("timeout", 30, "truncated", "must be 0 or 1"),
    ],
)
def test_a_column_that_only_has_a_roles_name(read, title, value, role, cause):
    text = frame("next_obs", "done").assign(**{title: value}).to_csv()
    with pytest.raises(ValueError, match=f'(?s){cause}.*columns={{"{role}": None}}'):
        read(text, ENV)
    assert_same(read(text, ENV, columns={role: None}), DEMOS)


@pytest.mark.parametrize("names", ["step done", "episode step done", "episode next_obs terminated"])
def test_a_missing_row_cuts_its_episode_and_keeps_the_ends(read, names):
    demos = read(frame(*names.split()).drop(9).to_csv(), ENV)
    assert demos.rewards[demos.terminated].tolist() == DEMOS.rewards[DEMOS.terminated].tolist()
    assert demos.episode_lengths.tolist() == ([3, 5, 1, 2] if "next_obs" in names else [3, 4, 2])
    assert [(cut.reason, cut.line) for cut in demos.report.cuts] == [("gap", 11)]


@pytest.mark.parametrize("names", ["next_obs step terminated", "next_obs episode step done"])
def test_episodes_newest_first(read, names):
    assert_same(read(frame(*names.split())[::-1].to_csv(), ENV), DEMOS)


def test_done_alone_does_not_settle_a_first_episode_that_may_have_begun_earlier(read):
    late = frame("next_obs", "done")[5:8]
    table = pd.concat([late, frame("next_obs", "done")[3:8]])
    with pytest.raises(ValueError, match=r"episode 0.*does not say.*episode_end="):
        read(table.to_csv(), ENV)


def stepped(*episodes, flag="done"):
    """A log with these values of `step`, whose episodes are all flagged."""
    ends = [step == episode[-1] for episode in episodes for step in episode]
    table = pd.DataFrame({"step": np.concatenate(episodes), flag: ends, "obs_0": np.arange(len(ends))})
    return table.assign(obs_1=0, action=0, reward=0)


@pytest.mark.parametrize(
    ("episodes", "terminated"),
    [
        ([[2, 3, 4], [0, 1, 2]], [0, 1]),
        ([[3, 4, 5], [1, 2, 3]], [0, 1]),
        ([[0.2, 0.3, 0.4], [0, 0.1, 0.2]], [0, 1]),
        ([[2, 3], [0, 1, 2, 3, 4]], [1, 0]),
        ([[0, 1, 2], [2, 3, 4], [0, 1]], [1, 0, 1]),
        ([[0, 1, 2], [3, 4, 5, 6, 7], [9, 10]], [1, 0, 1]),
        ([[0, 0.1, 0.2], [7, 7.1]], [1, 1]),
    ],
    ids=str,
)
def test_the_step_column_settles_an_episode_whose_beginning_is_missing(episodes, terminated):
    demos = load_demonstrations(stepped(*episodes), ENV)
    assert demos.terminated[np.cumsum(demos.episode_lengths) - 1].tolist() == terminated


def test_a_late_start_without_flags_or_episodes():
    demos = load_demonstrations(stepped([2, 3, 4], [0, 1, 2, 3, 4], flag="unused"), ENV)
    assert (demos.episode_lengths.tolist(), demos.terminated.sum()) == ([2, 4], 0)


@pytest.mark.parametrize(
    "episodes",
    [
        [[2, 3, 4]],
        [[2, 3, 4], [2, 3, 4]],
        [[32, 33, 34], [35, 36]],
        [[0, 1, 2], [6, 7], [8, 9]],
        [[0.21, 0.3, 0.41], [0, 0.1, 0.21]],
    ],
    ids=str,
)
def test_a_missing_beginning_of_unknown_length_is_not_guessed(episodes):
    with pytest.raises(ValueError, match=r"does not say.*episode_end="):
        load_demonstrations(stepped(*episodes), ENV)
    assert not load_demonstrations(stepped(*episodes), ENV, episode_end="truncated").terminated.any()


def test_an_unbroken_run_with_a_clock(read):
    table = frame().assign(seconds=np.arange(12) * 0.1 + np.tile([0, 0.01], 6))
    options = {"columns": {"step": "seconds"}, "episode_end": "truncated"}
    assert read(table.to_csv(), ENV, **options).episode_lengths.tolist() == [11]
    assert read(table.drop(6).to_csv(), ENV, **options).episode_lengths.tolist() == [5, 4]


def test_bad_parquet_is_named(read):
    table = frame("done")
    with pytest.raises(ValueError, match=r"log\.parquet is cut short"):
        read(table.to_parquet()[:-20], Noise(VECTOR), name="log.parquet")
    with pytest.raises(ValueError, match=r"(?s)log\.parquet: only 0 of 12 steps.*row 0 \(reward\)"):
        read(table.assign(reward="high").to_parquet(), ENV, name="log.parquet")
    table.loc[6, "obs_1"] = np.nan
    assert "log.parquet: row 6 (obs_1)" in str(read(table.to_parquet(), ENV, name="log.parquet").report)
