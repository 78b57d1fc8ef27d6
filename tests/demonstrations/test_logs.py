"""CSV and Parquet logs."""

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
    ("text", "message"),
    [
        (CLEAN.replace("2.25", "nan"), "line 3: obs_1 is empty, NaN"),
        ("Title\n\n" + CLEAN.replace("\n1,", "\n\n1,").replace("5.25", "err"), "line 10: obs_1 is 'err'"),
        (CLEAN.replace("2.25", "NA"), "line 3: obs_1 is empty"),
        (CLEAN.replace("2.25", '"2".25'), "line 3: obs_1 is .*not a number"),
        (NOTES[: NOTES.index("4.5,ok") + 2], "line 6: the file stops in the middle"),
        (CLEAN.replace(",,\n", "\n").strip(), "line 7: .*end it with a newline"),
        (CLEAN.replace("-0.2", ""), "line 3: action_0 is empty"),
        (CLEAN.replace("-0.2", "7"), r"episode 0, step 1 \(line 3\): action is 7"),
        (CLEAN.replace("-0.2,2.5", ","), "line 3: the action is empty, but the episode goes on"),
        (CLEAN.replace("0,1.5,2.25,-0.2,2.5\n", ""), r"\(line 2\).*does not end at the step limit.*episode_end="),
        (CLEAN.replace("\n1,4.5", "\n,4.5"), "line 6: the episode is empty"),
        (CLEAN + CLEAN.split("\n", 1)[1], "line 8: an earlier episode's name comes back"),
        (CLEAN.replace("0.3,3.5", "0,3,3.5"), "line 5: this line has more cells"),
        (NOTES.replace("2.5,ok", '2.5,"ok'), "quote"),
        (NOTES.replace("2.5,ok", '2.5,"').replace("4.5,ok", '4.5,"'), "line 3: a quote opens here"),
        (NOTES.replace("1.5,ok", '1.5,"two\nlines"').replace("5.25", "?"), "line 7: obs_1 is '\\?'"),
        (CLEAN[:-4], "line 7: the file stops in the middle"),
        (CLEAN[:-14], "line 6: other episodes have a final observation row"),
        (CLEAN.replace("0.4,4.5", '0.4,"4,500"'), "line 6: reward is '4,500'.*thousands"),
        (GERMAN.replace("0,4;4,5", "0,4;4.500"), "line 6: reward is '4.500'.*thousands"),
        (CLEAN.replace("obs_1", "obs_2"), r"numbered \[0, 2\]"),
        (CLEAN.replace("episode", "Reward"), "more than one column is the reward"),
        (CLEAN.encode("utf-16"), "UTF-16.*Save it as UTF-8"),
        (GERMAN.encode("utf-16-be"), "UTF-16.*Save it as UTF-8"),
        (CLEAN.replace(",", " "), "commas between cells"),
        (CLEAN + "End of log\n", "line 8: .*or the line if it is not a step"),
        (CLEAN + CLEAN, "line 8: .*or the line if it is not a step"),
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
        (frame("step", "done").drop(5), "line 7: step 3 follows 1. Rows are missing"),
        (frame("episode", "step", "done").iloc[[0, 1, 1, 2]], "line 4: step 1 follows 1"),
        (frame("episode", "next_obs", "done").drop(5), "line 6: next_obs is not the obs of the next row"),
        (frame("episode").assign(done=1), "line 2: this row ends its episode"),
        (frame("episode").assign(done=2), "line 2: done is 2.0, but must be 0 or 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_gaps_and_unsettled_ends(read, table, message):
    with pytest.raises(ValueError, match=message):
        read(table.to_csv(), ENV)


@pytest.mark.parametrize(
    ("title", "value", "role", "cause"),
    [
        ("timestep", 0.05, "step", "timestep does not rise"),
        ("step", "heat", "step", "not a number"),
        ("step", None, "step", "step is empty"),
        ("timeout", 30, "truncated", "must be 0 or 1"),
    ],
)
def test_a_column_that_only_has_a_roles_name(read, title, value, role, cause):
    text = frame("next_obs", "done").assign(**{title: value}).to_csv()
    with pytest.raises(ValueError, match=f'{cause}.*columns={{"{role}": None}}'):
        read(text, ENV)
    assert_same(read(text, ENV, columns={role: None}), DEMOS)


def stepped(*episodes, flag="done"):
    """A log with these values of `step`, whose episodes are all flagged."""
    ends = [step == episode[-1] for episode in episodes for step in episode]
    return pd.DataFrame({"step": np.concatenate(episodes), flag: ends}).assign(obs_0=0, obs_1=0, action=0, reward=0)


@pytest.mark.parametrize(
    ("episodes", "terminated"),
    [
        ([[2, 3, 4], [0, 1, 2]], [0, 1]),
        ([[3, 4, 5], [1, 2, 3]], [0, 1]),
        ([[0.2, 0.3, 0.4], [0, 0.1, 0.2]], [0, 1]),
        ([[2, 3], [0, 1, 2, 3, 4]], [1, 0]),
        ([[0, 1, 2], [2, 3, 4], [0, 1]], [1, 0, 1]),
        ([[2, 3]], [1]),
        ([[0, 1, 2], [3, 4, 5, 6, 7], [9, 10]], [1, 0, 1]),
        ([[0, 0.1, 0.2], [7, 7.1, 7.2]], [1, 1]),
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
    with pytest.raises(ValueError, match=r"line 8: step 0\.71 follows 0\.51"):
        read(table.drop(6).to_csv(), ENV, **options)


def test_bad_parquet_is_named(read):
    table = frame("done")
    with pytest.raises(ValueError, match=r"log\.parquet is cut short"):
        read(table.to_parquet()[:-20], Noise(VECTOR), name="log.parquet")
    with pytest.raises(ValueError, match=r"log\.parquet: reward: this column must hold numbers"):
        read(table.assign(reward="high").to_parquet(), ENV, name="log.parquet")
    table.loc[6, "obs_1"] = np.nan
    with pytest.raises(ValueError, match=r"log\.parquet: row 6: obs_1 is empty"):
        read(table.to_parquet(), ENV, name="log.parquet")
