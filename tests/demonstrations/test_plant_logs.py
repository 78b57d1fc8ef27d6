"""Logs of one long run, as historians write them."""

import gzip
import warnings
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from sb3_naf.demonstrations import load_demonstrations
from sb3_naf.demonstrations.logs import tables
from tests.demonstrations.helpers import plant

SPACES = spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(0, 100, (1,))
COLUMNS = {"obs": ["level", "setpoint"], "action": "valve"}
ALL = list(range(119))

pytestmark = pytest.mark.filterwarnings("ignore:Kept")


def load(source, columns=None, **options):
    return load_demonstrations(source, SPACES, columns=COLUMNS | (columns or {}), episode_end="truncated", **options)


@pytest.fixture
def read(tmp_path):
    def read(table, columns=None, saved=None, **options):
        table.to_csv(tmp_path / "log.csv", **{"index": False} | (saved or {}))
        return load(tmp_path / "log.csv", columns, **options)

    return read


def steps(demos):
    """The row of `plant` that each transition starts in, once it is shown to have happened."""
    rows = np.round((demos.observations[:, 0] - 40) * 8).astype(int)
    true = plant(rows.max() + 2)
    np.testing.assert_array_equal(demos.observations, true[["level", "setpoint"]].to_numpy()[rows])
    np.testing.assert_array_equal(demos.next_observations, true[["level", "setpoint"]].to_numpy()[rows + 1])
    np.testing.assert_array_equal(demos.actions[:, 0], true.valve[rows])
    np.testing.assert_array_equal(demos.rewards, true.reward[rows])
    assert not demos.terminated.any()
    return rows.tolist()


def without(*rows):
    return [row for row in ALL if row not in rows]


def cuts(demos):
    return [(cut.reason, cut.count, cut.line) for cut in demos.report.cuts]


def with_cell(column, rows, value):
    table = plant().astype({column: object})
    table.loc[rows, column] = value
    return table


def dated(form, table=None):
    table = plant() if table is None else table
    return table.assign(time=table.time.dt.strftime(form))


def tagged(table):
    return table.melt("time", var_name="tag").dropna().sort_values("time", kind="stable")


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%S",
        "%Y-%m-%d %H:%M:%S.%f0Z",
        "%Y-%m-%d %H:%M:%S +0200",
        "%Y/%m/%d %H:%M:%S UTC",
        "%d.%m.%Y %H:%M:%S,000",
        "%d/%m/%y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%d-%b-%y %H:%M:%S",
        "%B %d, %Y %H:%M:%S",
        "%a, %d %b %Y %H:%M:%S:000 GMT",
        "%d.%m.%Y %H.%M.%S",
        "%Y%m%dT%H%M%SZ",
        "%Y%m%d%H%M%S",
        "%a %b %d %H:%M:%S %Y",
        "%H:%M:%S %d/%m/%Y",
        "[%d/%b/%Y:%H:%M:%S +0000]",
        "DT#%Y-%m-%d-%H:%M:%S",
    ],
)
@pytest.mark.parametrize("start", ["2026-03-31 23:55", "2026-03-31 11:55"])
def test_timestamps_in_any_form_and_order(read, form, start):
    table = dated(form, plant(start=start))
    assert steps(read(table[::-1])) == steps(read(table.sample(frac=1, random_state=0))) == ALL
    assert steps(read(table.drop(60).rename(columns={"time": "Zeit"}))) == without(59, 60)


@pytest.mark.parametrize("title", ["time", "Timestamp", "Date/Time", "Zeit", "Time (s)", "time_sec", "unix_time"])
def test_the_clock_is_found(read, title):
    table = plant().assign(time=np.arange(120) * 5.0) if set(title) & set("(_") else plant()
    assert steps(read(table.rename(columns={"time": title})[::-1])) == ALL


def test_a_date_beside_a_time_and_times_of_day_alone(read, tmp_path):
    table = plant(start="2026-03-25 23:55")
    apart = dated("%H:%M:%S", table).assign(date=table.time.dt.strftime("%d.%m.%Y"))
    for columns in ({}, {"step": ["date", "time"]}, {"step": ["time", "date"]}):
        assert steps(read(apart.sample(frac=1, random_state=0), columns)) == ALL
    foreign = apart.rename(columns={"date": "Datum", "time": "Uhrzeit"})
    assert steps(read(foreign.sample(frac=1, random_state=0))) == ALL
    assert steps(read(apart.drop(columns="date")[::-1])) == steps(read(foreign.drop(columns="Datum")[::-1])) == ALL
    assert steps(read(dated("%Y-%m-%d", plant(period="1D")).rename(columns={"time": "day"})[::-1])) == ALL
    typed = table.assign(date=table.time.dt.normalize(), time=table.time.dt.time)[::-1]
    typed.to_excel(tmp_path / "log.xlsx", index=False)
    assert steps(load(typed)) == steps(load(tmp_path / "log.xlsx")) == ALL


def test_the_order_of_day_and_month_is_asked_for_only_where_it_matters(read):
    assert steps(read(dated("%d/%m/%Y %H:%M:%S", plant(start="2026-04-03 08:00")))) == ALL
    for form, dayfirst in (("%d/%m/%Y %H:%M:%S", True), ("%m/%d/%Y %H:%M:%S", False)):
        table = dated(form, plant(start="2026-04-03 23:55"))
        with pytest.raises(ValueError, match=r"line 62: .*day or the month.*dayfirst="):
            read(table)
        assert steps(read(table, dayfirst=dayfirst)) == ALL


@pytest.mark.parametrize(
    ("zone", "start"),
    [
        ("Europe/Berlin", "2026-03-29 00:00"),
        ("Europe/Berlin", "2026-10-25 00:00"),
        ("America/New_York", "2026-03-08 06:00"),
        ("America/New_York", "2026-11-01 05:00"),
    ],
)
@pytest.mark.parametrize("form", ["%Y-%m-%dT%H:%M:%S%z", "%d.%m.%Y %H:%M:%S %z", "%Y-%m-%d %H:%M:%S"])
def test_the_clock_changes(read, zone, start, form):
    table = plant(start=start, period="1min")
    table = dated(form, table.assign(time=table.time.dt.tz_localize("UTC").dt.tz_convert(zone)))
    assert steps(read(table)) == steps(read(table[::-1])) == ALL


def test_an_hour_that_is_missing_on_another_day_is_a_gap(read):
    table = plant(180, "2026-03-25 01:00", "1min").drop(range(60, 120))
    assert read(table).episode_lengths.tolist() == [59, 59]


@pytest.mark.parametrize("clock", ["timestamps", "seconds"])
def test_gaps_overlaps_and_rows_that_disagree(read, clock):
    table = plant() if clock == "timestamps" else plant().assign(time=np.arange(120) * 5)
    gap = read(table.drop(range(50, 60)))
    assert (steps(gap), cuts(gap)) == (without(*range(49, 60)), [("gap", 1, 52)])
    for overlapping in (pd.concat([table[:80], table[60:]]), pd.concat([table[60:], table[:80]])):
        demos = read(overlapping)
        assert steps(demos) == ALL and cuts(demos)[0][:2] == ("repeated row", 20)
    demos = read(pd.concat([table, table[30:31].assign(valve=1)]))
    assert (steps(demos), cuts(demos)) == (without(29, 30), [("different rows at one time", 2, 32)])


@pytest.mark.parametrize("lag", [0, 2])
def test_two_units_in_one_log(read, lag):
    other = plant(240)[120:].assign(time=plant().time.to_numpy() + np.timedelta64(lag, "s"), unit="B")
    table = pd.concat([plant().assign(unit="A"), other]).sort_values("time", kind="stable")
    assert steps(read(table, {"episode": "unit"})) == ALL + [row + 120 for row in ALL]
    with pytest.raises(ValueError, match=r"take turns.*'episode': 'unit'"):
        read(table)
    if not lag:
        with pytest.raises(ValueError, match=r"(?s)different rows at one time.*'episode'"):
            read(table.drop(columns="unit"))


def test_units_that_do_not_take_strict_turns_are_not_mixed(read, tmp_path):
    one = plant().assign(unit=1)
    other = plant(240)[120:].assign(time=plant().time.to_numpy() + np.timedelta64(2, "s"), unit=2)
    with pytest.raises(ValueError, match=r"line 122: its time falls between.*'episode'.*as a list"):
        read(pd.concat([one, other]))
    mixed = pd.concat([one, other]).sort_values("time", ignore_index=True)
    tags = mixed.melt(["time", "unit"], var_name="tag").sort_values("time", kind="stable")
    for table in (mixed.drop(range(7, 240, 9)), mixed.drop(columns="time"), tags):
        with pytest.raises(ValueError, match=r"take turns.*'episode': 'unit'"):
            read(table)


def test_unused_columns_that_only_look_like_units_or_a_clock(read):
    assert steps(read(plant().assign(heartbeat=np.arange(120) % 2, second=plant().time.dt.second))) == ALL
    written = plant().time[0] + pd.to_timedelta(np.random.default_rng(0).exponential(size=120).cumsum(), "s")
    assert steps(read(plant().drop(columns="time").assign(episode=0, logged_at=written))) == ALL


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_a_period_on_unix_time(read, per_second):
    assert steps(read(tagged(plant().assign(time=(1774425600 + 5 * np.arange(120)) * per_second)), period="5s")) == ALL


def test_summary_lines_and_sheets_are_not_steps(tmp_path):
    text = plant().assign(time=range(120)).rename(columns={"time": "n"}).to_csv(index=False)
    (tmp_path / "log.csv").write_text(text + "\nMin,40,45,0,-3\nMax,55,50,99,0\nAverage,45,47,50,-1\n")
    demos = load(tmp_path / "log.csv")
    assert (steps(demos), cuts(demos)) == (ALL, [("last line that is no whole row", 3, 123)])
    plant().drop(columns="time").assign(episode="Max").set_index("episode").to_csv(tmp_path / "log.csv")
    assert steps(load(tmp_path / "log.csv")) == ALL
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        plant().iloc[:, 1:].describe().add_suffix(" in all").to_excel(book, sheet_name="Summary")
        plant().to_excel(book, sheet_name="Data")
    demos = load(tmp_path / "log.xlsx")
    assert (steps(demos), cuts(demos)) == (ALL, [("sheet without these columns", 1, 1)])


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        *((text, "bad cell") for text in ("Bad", "I/O Timeout", "#VALUE!", "No", "FALSE", "1_0", "0x10", "inf")),
        *((text, "empty cell") for text in ("", " ", "NaN", "#N/A")),
        *(
            (code, "code for a failed reading")
            for code in (-9999, 9999, -999, -999.25, 32767, -8888, -99.9, -7999, 6553.5, 1e6, 3.4e38)
        ),
    ],
)
def test_a_bad_reading_costs_the_two_steps_that_touch_it(read, value, reason):
    demos = read(with_cell("level", [30, 70], value))
    assert (steps(demos), cuts(demos)) == (without(29, 30, 69, 70), [(reason, 2, 32)])


@pytest.mark.parametrize("column", ["valve", "reward"])
@pytest.mark.parametrize("value", ["Bad", "", -9999])
def test_a_bad_action_or_reward_costs_its_own_step(read, column, value):
    assert steps(read(with_cell(column, 30, value))) == steps(load(with_cell(column, 30, value))) == without(30)


def test_a_bad_time_and_a_sensor_that_is_down_for_long(read):
    assert steps(read(with_cell("time", 30, "Bad"))) == without(29, 30)
    assert steps(read(with_cell("level", range(30, 90), -9999))) == without(*range(29, 90))
    with pytest.raises(ValueError, match=r"(?s)only 9 of 120 steps.*bad cell: 110.*line 12 \(level\).*columns="):
        read(with_cell("level", range(10, 120), "AUTO"))


def test_a_bad_first_row_is_not_taken_for_units(read):
    demos = read(with_cell("level", 0, "Bad").pipe(tagged))
    assert (steps(demos), cuts(demos)) == (without(0), [("bad cell", 1, 2)])


def test_typographic_minus_signs_are_not_taken_for_another_encoding(read):
    assert steps(read(plant().assign(reward=[f"\N{MINUS SIGN}{row / 4}" for row in range(120)]))) == ALL


def test_a_stated_step_limit_counts_missing_rows_but_not_pauses(read):
    assert steps(read(plant().drop([10, 11]), max_episode_steps=40)) == without(9, 10, 11, 39, 79)
    paused = plant().assign(time=np.arange(120) + np.arange(120) // 40 * 7)
    assert steps(read(paused, max_episode_steps=40)) == without(39, 79)


def test_true_rare_values_stay(read):
    for column, value in (("reward", 100), ("reward", -1000), ("reward", 999), ("reward", 1e6), ("setpoint", 500)):
        assert len(read(with_cell(column, 30, value))) == 119
    assert read(with_cell("reward", 119, -9999).assign(terminated=np.arange(120) == 119)).rewards[-1] == -9999
    assert len(read(plant().assign(level=-np.arange(120)))) == len(read(with_cell("reward", 30, -99))) == 119
    assert len(read(plant().assign(level=9990 + np.arange(120)))) == 119
    assert len(read(with_cell("level", 30, 9999), bad_values=[])) == 119
    assert steps(read(with_cell("level", 30, -99), bad_values=[-99])) == without(29, 30)


def test_a_load_that_cut_anything_says_so_once(read):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert not read(plant()[::-1]).report and not caught
        demos = read(with_cell("level", [30, 70], "Bad").drop(100))
        again = load_demonstrations([demos, demos], SPACES)
    (warning,) = caught
    assert str(demos.report) in str(warning.message) and "line 32 (level)" in str(demos.report)
    assert cuts(again) == [("gap", 2, 102), ("bad cell", 4, 32)]


@pytest.mark.parametrize("shape", [lambda table: table, tagged])
@pytest.mark.parametrize(
    ("values", "exclude"),
    [((0, 1), "mode"), (("no", "yes"), ["mode"]), (("AUTO", "MAN"), {"mode": "man"}), ((1, 3), {"mode": [2, 3]})],
)
def test_rows_in_manual_are_left_out(read, shape, values, exclude):
    table = plant().assign(mode=[values[10 <= row < 110] for row in range(120)])
    demos = read(shape(table), {"exclude": exclude})
    assert steps(demos) == without(*range(9, 110)) and cuts(demos)[0][:2] == ("excluded row", 100)


@pytest.mark.parametrize("period", [None, "5s", "5000 ms", 5, timedelta(seconds=5)])
def test_one_row_a_tag(read, period):
    table = plant()
    table.loc[table.setpoint.diff() == 0, "setpoint"] = np.nan
    for rows in (tagged(table), tagged(table)[::-1], tagged(table).sort_values("tag", kind="stable")):
        assert steps(read(rows, period=period)) == ALL
    renamed = tagged(table).rename(columns={"tag": "point", "value": "x"})
    assert steps(read(renamed, {"tag": "point", "value": "x"}, period=period)) == ALL
    assert steps(read(tagged(table), {"step": 0, "tag": 1, "value": 2}, {"header": False}, period=period)) == ALL
    assert steps(read(table, period="5s")) == ALL


@pytest.mark.parametrize("period", [None, "5s"])
def test_a_column_that_is_filled_in_only_while_the_plant_is_down(read, period):
    table = plant().assign(down=["x" if 10 <= row < 20 else "" for row in range(120)])
    assert steps(read(table, {"exclude": "down"}, period=period)) == without(*range(9, 20))
    assert steps(read(table.assign(down=""), {"exclude": "down"}, period=period)) == ALL


@pytest.mark.parametrize("shape", [lambda table: table, tagged])
def test_polled_tags_beside_one_that_is_logged_on_change(read, shape):
    true = plant().assign(valve=np.cumsum(np.random.default_rng(0).random(120) < 0.7))
    logged = true.assign(valve=true.valve.mask(true.valve.diff() == 0), setpoint=true.setpoint[::10])
    demos = read(shape(logged), period="5s")
    assert (demos.actions.ravel().tolist(), bool(demos.report)) == (true.valve[:-1].tolist(), False)
    np.testing.assert_array_equal(demos.states, true[["level", "setpoint"]])


def test_a_quality_column_and_a_tag_that_is_a_switch(read):
    table = tagged(plant())
    table["quality"] = np.where((table.tag == "level") & (table.time == plant().time[30]), "Bad", "Good")
    assert steps(read(table, {"exclude": {"quality": "Bad"}})) == without(29, 30)
    assert read(tagged(plant().assign(setpoint=np.arange(120) < 60))).states[:, 1].tolist() == [1] * 60 + [0] * 60


def test_a_tick_holds_each_value_and_never_looks_ahead(read):
    readings = [(0, "level", 1), (0, "setpoint", 9), (0, "valve", 10), (0.4, "level", 2), (1.01, "level", 3)]
    readings += [(2, "valve", 20), (2.5, "level", 4), (2.9, "level", 5), (4.2, "level", 6)]
    table = pd.DataFrame(readings, columns=["time", "tag", "value"])
    options = {"reward_fn": lambda observations, *_: observations[:, 0]}
    demos = read(table, period="1s", **options)
    assert (demos.states[:, 0].tolist(), demos.actions.ravel().tolist()) == ([1, 2, 3, 5, 5], [10, 10, 20, 20])
    minutes = table.assign(time=table.time / 60).rename(columns={"time": "Time (min)"})
    assert read(minutes, period="1s", **options).states.tolist() == demos.states.tolist()
    with pytest.raises(ValueError, match="period="):
        read(table, **options)


def test_a_period_does_not_bridge_an_outage_or_a_bad_reading(read):
    assert steps(read(plant().drop(50), period="5s")) == without(49, 50)
    on_change = plant()
    on_change.loc[on_change.setpoint.diff() == 0, "setpoint"] = np.nan
    assert steps(read(tagged(on_change.drop(range(40, 50))), period="5s")) == without(*range(39, 50))
    assert steps(read(tagged(on_change.drop(40)), period="5s")) == without(39, 40)
    dead = on_change.assign(level=on_change.level.mask(on_change.index.isin(range(40, 50))))
    assert steps(read(tagged(dead), period="5s")) == without(*range(39, 50))
    for value in ("Bad", -9999):
        assert steps(read(tagged(with_cell("level", 30, value)), period="5s")) == without(29, 30)
    stray = pd.concat([plant(1, "1970-01-01"), plant()])
    assert steps(read(stray, period="5s")) == ALL


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"period": "1us"}, "would make 5.95e"),
        ({"period": "5 furlongs"}, "period must be"),
        ({"period": 0}, "period must be"),
        ({"period": "5s", "columns": {"step": None}}, "need a column of times"),
        ({"decimal": ";"}, "decimal must be"),
        ({"bad_values": -9999}, "bad_values must be a list"),
    ],
)
def test_bad_options(read, options, message):
    with pytest.raises(ValueError, match=message):
        read(plant(), **options)


@pytest.mark.parametrize("separator", [";", "\t"])
@pytest.mark.parametrize("header", [True, False])
def test_decimal_commas_in_every_column_and_positions_for_names(read, separator, header):
    saved = {"sep": separator, "decimal": ",", "header": header}
    assert steps(read(plant().drop(columns="time"), {"obs": [0, 1], "action": 2, "reward": 3}, saved)) == ALL
    assert steps(read(plant()[::-1], {"obs": [1, 2], "action": 3, "reward": 4}, saved)) == ALL


def test_kinds_of_file(tmp_path):
    table = with_cell("level", 30, "#VALUE!").assign(note=[1, "ok", 2.5] * 20 + [None] * 60)[::-1]
    table.to_csv(tmp_path / "log.csv.gz")
    table.to_csv(tmp_path / "log.txt", sep="\t", encoding="utf-16")
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"notes": ["Rig 2"]}).to_excel(book, sheet_name="Notes")
        table.to_excel(book, sheet_name="Data", startrow=2, index=False)
    for source in (*tmp_path.iterdir(), table, table.set_index("time")):
        assert steps(load(source)) == without(29, 30)
    assert "[Data], line 93" in str(load(tmp_path / "log.xlsx").report)


def test_a_folder_of_daily_files(tmp_path):
    table = with_cell("level", 100, "Bad")
    table[:70].to_csv(tmp_path / "9.csv", index=False)
    table[60:].iloc[:, ::-1].to_csv(tmp_path / "10.csv", index=False, sep=";")
    table[:0].to_csv(tmp_path / "8.csv", index=False)
    (tmp_path / "README.txt").write_text("Exports of tank 3.\n")
    demos = load(tmp_path)
    assert steps(demos) == without(99, 100) and "10.csv, line 42 (level)" in str(demos.report)
    assert load(tmp_path, {"step": None}).episode_lengths.tolist() == [39, 18, 69]
    table.drop(columns="valve").to_csv(tmp_path / "11.csv")
    with pytest.raises(ValueError, match=r"11\.csv: there is no column 'valve'"):
        load(tmp_path)


@pytest.mark.parametrize("name", ["log.csv.gz", "log.xlsx"])
def test_packed_files_that_are_cut_short_or_far_too_large(tmp_path, monkeypatch, name):
    file = tmp_path / name
    (plant().to_csv if name.endswith("gz") else plant().to_excel)(file)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="unpacks to more than 2 times"):
        patch.setattr(tables, "ALWAYS_UNPACKED", 0)
        patch.setattr(tables, "MAX_EXPANSION", 2)
        load(file)
    file.write_bytes(file.read_bytes()[:-50])
    with pytest.raises(ValueError, match="cut short"):
        load(file)


def test_an_endless_line_is_refused(tmp_path):
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(b"1," * 2**21))
    with pytest.raises(ValueError, match="a line has more than"):
        load(tmp_path / "log.csv.gz")


@pytest.mark.parametrize("seed", [*range(60), 248, 1004])
def test_whatever_is_shuffled_duplicated_or_blanked_each_transition_happened(read, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(tables, "BLOCK", int(rng.choice([2000, 2**20])))
    table = plant(start="2026-03-25 23:55")
    clocks = dated("%Y-%m-%d %H:%M:%S", table), dated("%d.%m.%Y %H:%M:%S", table), table.assign(time=np.arange(120) * 5)
    table = clocks[seed % 3].drop(rng.choice(120, rng.integers(12)))
    table = pd.concat([table, table.iloc[rng.choice(len(table), rng.integers(60))]]).astype(object)
    for _ in range(rng.integers(16)):
        table.iloc[rng.integers(len(table)), rng.integers(5)] = rng.choice(["", "Bad", "NaN"])
    table = [table.sample(frac=1, random_state=seed), table[::-1], table.sort_index(), table][seed % 4]
    options = {"period": "5s"} if seed % 5 < 2 else {}
    found = steps(read(table.melt("time", var_name="tag") if seed % 5 == 0 else table, **options))

    intact = table[~table.isin(["", "Bad", "NaN"]).any(axis=1)].index
    assert len(found) == len(set(found))
    assert set(found) >= {row for row in intact if row + 1 in intact}
