"""Raw text logs: times, continuation lines, sequences and message templates."""

import datetime
import gzip

import numpy as np
import polars as pl
import pytest

from chd_jax.data.read_events import read_events
from chd_jax.errors import InputError
from chd_jax.io import files, templates

START = datetime.datetime(2025, 3, 14, 9, 30)
MESSAGES = ["Connection {n} opened", "Connection {n} closed", "Job job-{n}a failed after {n} ms"]


@pytest.fixture
def read(tmp_path):
    def read(lines, name="app.log", **options):
        (tmp_path / name).write_text("\n".join(lines) + "\n")
        return read_events(tmp_path / name, **options)

    return read


def format_lines(layout, messages=MESSAGES * 4, start=START):
    """One line every 61 s."""
    times = (start + datetime.timedelta(seconds=61 * i) for i in range(len(messages)))
    return [
        layout.format(
            t=time, epoch=1_741_944_600 + 61 * i, up=61 * i + 0.5, n=i, m=text.format(n=i)
        )
        for i, (time, text) in enumerate(zip(times, messages, strict=True))
    ]


def get_marks(events):
    return events.to_frame().sort("row")["mark"].to_list()


def compute_grouping_accuracy(marks, labels):
    """The share of lines whose mark has exactly the lines that their label has."""
    both = pl.len().over("mark", "label")
    is_right = (pl.len().over("mark") == both) & (pl.len().over("label") == both)
    return pl.DataFrame({"mark": marks, "label": labels}).select(is_right.mean()).item()


@pytest.mark.parametrize("name", ["app.log", "messages"])
@pytest.mark.parametrize(
    "layout",
    [
        "{t:%Y-%m-%d %H:%M:%S},125 - shop.db - INFO - {m}",
        "{t:%Y-%m-%d %H:%M:%S}.125  INFO {n} --- [exec-{n}] com.shop.db.Pool : {m}",
        "{t:%Y-%m-%d %H:%M:%S}.125 | INFO     | db:open:{n} - {m}",
        "{t:%Y-%m-%dT%H:%M:%S}.123456+01:00 web-{n} shop[{n}]: {m}",
        "{t:%Y-%m-%d %H:%M:%S}.125 UTC [{n}] LOG:  {m}",
        "{t:%Y/%m/%d %H:%M:%S} [error] {n}#{n}: {m}",
        "{t:%b %d %H:%M:%S} gateway shop[{n}]: {m}",
        "[{t:%a %b %d %H:%M:%S}.125 {t:%Y}] [core:notice] [pid {n}] {m}",
        "{n}:M {t:%d %b %Y %H:%M:%S}.125 * {m}",
        "{t:%b %d, %Y %I:%M:%S %p} {m}",
        "{t:%d.%m.%Y %H:%M:%S}\tINFO\t{m}",
        "INFO [worker {n}] {t:%Y-%m-%d %H:%M:%S} {m}",
        "I{t:%m%d %H:%M:%S}.125000 {n} pool.go:{n}] {m}",
        "{t:%m-%d %H:%M:%S}.125 {n} {n} D Pool: {m}",
        "{t:%y%m%d %H%M%S} {n} INFO dfs.Pool: {m}",
        'time="{t:%Y-%m-%dT%H:%M:%S}Z" level=info msg="{m}"',
        "\x1b[32m{t:%Y-%m-%d %H:%M:%S}\x1b[0m {m}",
        "{epoch}.125 {m}",
        "[{up:12.6f}] {m}",
    ],
)
def test_each_layout_gives_the_times_and_the_templates(read, layout, name):
    events = read(format_lines(layout), name)
    assert events.compute_gaps().tolist() == pytest.approx([61] * 11)
    assert compute_grouping_accuracy(get_marks(events), MESSAGES * 4) == 1
    assert "Connection <n> opened" in get_marks(events)[0]


def test_a_time_format_finds_any_other_spelling(read):
    lines = format_lines("{t:%d %m %Y %Hh%Mm%S} {m}")
    with pytest.raises(InputError, match=r"No line .* --time_format"):
        read(lines)
    assert set(read(lines, time_format="%d %m %Y %Hh%Mm%S").compute_gaps()) == {61}


def test_a_stack_trace_belongs_to_the_line_before_it(read):
    lines = format_lines("{t} INFO {m}")
    trace = ["Traceback:", '  File "a.py", line 1', "", "KeyError: none since 2025-01-01 10:00:00"]
    events = read(["=== starting ===", *lines[:3], *trace, *lines[3:]])
    assert get_marks(events) == get_marks(read(lines))
    assert events.kept["line"].to_list() == [
        *lines[:2],
        "\n".join([lines[2], *filter(None, trace)]),
        *lines[3:],
    ]
    assert not read(lines, keep="").kept


def test_lines_with_another_spelling_of_the_time_are_not_taken_for_a_trace(read):
    lines = format_lines("{t} {m}")
    assert len(read([line.replace(" ", "\xa0", 1) for line in lines[:3]] + lines[3:])) == 12
    with pytest.raises(InputError, match="3 lines spell their time otherwise"):
        read(lines + format_lines("{t:%b %d %H:%M:%S} {m}", MESSAGES))


def test_syslog_rolls_over_at_new_year(read):
    new_years_eve = datetime.datetime(2025, 12, 31, 23, 55)
    lines = format_lines("{t:%b} {t.day:2} {t:%H:%M:%S} gateway shop: {m}", start=new_years_eve)
    assert set(read(lines).compute_gaps()) == {61}


def test_outcomes_stay_apart_and_parameters_do_not(read):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefgh"), 6)) for _ in range(300)]
    states = ["created", "paid", "packed", "shipped", "refunded"]
    kinds = {
        **{f"Order {{n}} was {state}": f"Order <n> was {state}" for state in states},
        "Login of user {u} accepted": "Login of user <*> accepted",
        "Login of user {u} rejected": "Login of user <*> rejected",
        "Cache miss on {w} key={w}": "Cache miss on <*> key=<*>",
        "GET /items/{n} 200 {n}ms": "200: GET /items/<n>",
        "GET /items/{n} 503 {n}ms": "503: GET /items/<n>",
    }
    chosen = rng.choice(list(kinds), len(words))
    users = rng.choice(["alpha", "beta", "gamma"], len(words))
    texts = [x.format(n="{n}", u=u, w=w) for x, u, w in zip(chosen, users, words, strict=True)]
    assert get_marks(read(format_lines("{t} {m}", texts))) == [kinds[x] for x in chosen]


def test_an_access_log_gives_the_method_path_and_status(read):
    layout = '10.0.0.{n} - - [{t:%d/%b/%Y:%H:%M:%S} +0100] "{m} {n} "-" "agent {n}"'
    requests = ['GET /a/{n}?q={n} HTTP/1.1" 200', 'POST /pay HTTP/1.1" 502'] * 3
    events = read(format_lines(layout, requests), sequence_pattern=r"^\S+")
    assert events.mark_names == ("200: GET /a/<n> status=<n>", "502: POST /pay status=<n>")
    assert len(events.lengths) == 6
    assert set(events.utc_offsets) == {3600}


def test_a_sequence_pattern_takes_the_id_out_of_the_marks(read, caplog):
    texts = [f"{step} on host {host}" for step in ("boot", "halt") for host in ("db", "web")]
    lines = format_lines("{t} {m}", [*texts, "idle"])
    events = read(lines, sequence_pattern=r"host (\w+)")
    assert events.sequence_ids.to_list() == ["(none)", "db", "web"]
    assert events.mark_names == ("boot on host <n>", "halt on host <n>", "idle")
    assert "1 lines lack an id" in caplog.text
    for pattern, message in [("(", "no valid"), ("(?<=host )db", "look-around"), ("zz", "no line")]:
        with pytest.raises(InputError, match=message):
            read(lines, sequence_pattern=pattern)
    with pytest.raises(InputError, match="is for text logs"):
        read(["time,mark", "1,a"], "log.csv", sequence_pattern="a")


def test_a_later_log_gets_the_same_marks(read):
    first = read(format_lines("{t} {m}", [f"Cache miss on {x * 3}" for x in "abcdefghijklmnop"]))
    later_lines = format_lines("{t} {m}", ["Cache miss on zzz", "Disk {n} is full"])
    later = read(later_lines, like={**first.columns, **first.options})
    assert get_marks(later) == ["Cache miss on <*>", "Disk <n> is full"]
    assert get_marks(read(later_lines))[0] == "Cache miss on zzz"


@pytest.mark.parametrize("seed", range(4))
def test_templates_match_their_messages_in_any_order_and_when_stored(monkeypatch, seed):
    monkeypatch.setattr(templates, "_FIRST_SAMPLE_SIZE", 20)
    rng = np.random.default_rng(seed)
    vocabulary = [*"abcdefghijklmnopqrst", "k=a", "k=b", "7", "<*>", "(", "\\", "INFO", ":", "[x]"]
    messages = pl.Series([" ".join(rng.choice(vocabulary, rng.integers(5))) for _ in range(400)])
    marks, stored = templates.mine_templates(messages, [])
    assert set(marks) == set(stored)
    assert templates.mine_templates(messages.reverse(), [])[0].reverse().equals(marks)
    again, stored_again = templates.mine_templates(messages, stored)
    assert (again.to_list(), stored_again) == (marks.to_list(), stored)


@pytest.mark.parametrize(
    ("lines", "columns"),
    [
        (
            ["time,mark", "2025-03-14 09:30:00,log in now", "2025-03-14 09:31:00,log out now"],
            "mark",
        ),
        (["2025-03-14 09:30:00,in", "2025-03-14 09:31:00,out"], "column_2"),
        (['{"time": 1, "event": "a"}', '{"time": 2, "event": "b"}'], "event"),
        (['{"ts": 1, "msg": "took 5 ms"}', '{"ts": 2, "msg": "took 7 ms"}'], "template"),
    ],
)
def test_a_table_or_json_named_log_is_still_read_as_one(read, lines, columns):
    assert read(lines).columns["mark"] == columns


def test_a_rotated_compressed_log_with_invalid_bytes_is_read(tmp_path):
    content = "\r\n".join(format_lines("{t} {m}")).encode() + b"\r\n\xff\xfe\r\n"
    (tmp_path / "app.log.1.gz").write_bytes(gzip.compress(content))
    assert len(read_events(tmp_path / "app.log.1.gz")) == 12


def test_a_column_of_messages_has_templates_too():
    table = {"time": [1, 2, 3], "Message": ["took 5 ms", "took 17 ms", "gave up"]}
    assert read_events(table, mark="template").mark_names == ("gave up", "took <n> ms")


def test_limits_on_lines_and_templates(read, monkeypatch):
    monkeypatch.setattr(files, "_MAX_LINE_BYTES", 100)
    lines = format_lines("{t} {m}")
    assert len(read([*lines, "x" * 100, *lines])) == 24
    with pytest.raises(InputError, match=f"byte {sum(map(len, lines)) + 12} is longer"):
        read([*lines, "x" * 101, *lines])
    monkeypatch.setattr(templates, "MAX_TEMPLATES", 2)
    with pytest.raises(InputError, match="over 2 templates"):
        read(lines)


@pytest.mark.parametrize("name", ["apache", "hadoop", "openssh", "zookeeper"])
def test_real_logs_are_grouped_as_their_publishers_label_them(shared_data, name):
    events = read_events(shared_data / "text" / f"{name}.log")
    labels = pl.read_csv(shared_data / "text" / f"{name}_templates.csv")["template"]
    assert compute_grouping_accuracy(get_marks(events), labels) > 0.95
