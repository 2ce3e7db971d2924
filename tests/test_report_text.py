import pytest
from report_frames import FIT, make_about, make_window

from chd_jax.report import wording
from chd_jax.report.results import format_results
from chd_jax.report.text import format_fit, format_window


def test_a_window_reads_as_a_sentence_and_a_table():
    window = make_window("lldldt", marks=["a", "b", "退款", "a", "x\n\x1b[2J", "b"])
    assert format_window(window, make_about(simulated=True, notes=("A note.",))).splitlines() == [
        "Sequence s, window 0 (refined, conditional criterion)",
        "These events are simulated, not real data.",
        "A note.",
        "The prediction of “b” rests on 2 of 5 history events: “退款” and “x\\n\\x1b[2J”. "
        "Alone, they",
        "keep 94% of what the history says; without them, 71% is lost.",
        "",
        "role       row  time                  lag  importance  mark",
        "2 left",
        "distilled  102  2024-03-01 10:00:00  -2 h        1.50  退款",
        "left       103  2024-03-01 11:00:00  -1 h       -0.02  a",
        "distilled  104  2024-03-01 12:00:00     0        1.50  x\\n\\x1b[2J",
        "target     105  2024-03-01 13:00:00  +1 h              b",
    ]


@pytest.mark.parametrize(
    ("roles", "scores", "words"),
    [
        ("ldtt", {}, "the 2 targets rests on 1 of 2 history events: “b”. Alone, it keeps 94% of"),
        ("ldtt", {"kept_share": 1.12}, "keeps all of"),
        ("ldtt", {"lost_share": 1.0}, "without it, all is lost"),
        ("ldtt", {"lost_share": 27.2}, "without it, the prediction is worse than with no history"),
        ("ldtt", {"lost_share": -0.2}, "without it, none is lost"),
        ("ldtt", {"reliance": [None, None, 0.1, 2.0]}, "relies on it most is “a”."),
        ("ddtt", {"importance": [0.1, 2.0, None, None]}, "events: “b” and “a”."),
        ("lltt", {"information": -3.0}, "does not help to predict the 2 targets"),
        ("lltt", {}, "too little about the 2 targets, so there is nothing to explain"),
    ],
)
def test_the_sentence_follows_the_shares(roles, scores, words):
    assert words in wording.describe_window(make_window(roles, **scores), make_about())


@pytest.mark.parametrize(
    ("marks", "words"),
    [("a", "“a”"), ("aba", "“a” ×2 and “b”"), ("abcdde", "“a”, “b”, “c” and 3 more")],
)
def test_marks_are_listed_briefly(marks, words):
    assert wording.list_marks(marks) == words


@pytest.mark.parametrize(
    ("score_left", "words"),
    [(3.42, "it is 4.14 times"), (None, "it is infinite."), (1e4, "it is over a million times")],
)
def test_the_papers_criterion_speaks_of_perplexity(score_left, words):
    window = make_window(information=None, kept_share=None, lost_share=None, score_left=score_left)
    sentence = wording.describe_window(window, make_about(criterion="paper"))
    assert "Given only them, the perplexity is 1.13 times the whole history's" in sentence
    assert words in sentence


@pytest.mark.parametrize(
    ("lag", "dated", "text"),
    [
        (-5400, True, "-1.5 h"),
        (0.002, True, "+2 ms"),
        (-600_000, True, "-6.94 d"),
        (-600_000, False, "-600,000"),
        (0.01234, False, "+0.0123"),
        (-0.0, False, "0"),
    ],
)
def test_lags(lag, dated, text):
    assert wording.format_lag(lag, dated) == text


@pytest.mark.parametrize(
    ("times", "texts"),
    [
        ([1.7e9, 1.7e9 + 0.5], ["1700000000", "1700000000.5"]),
        ([1 / 3, 20 / 3], ["0.33", "6.67"]),
        ([5.00001234, 5.00003456], ["5.000012", "5.000035"]),
        ([2.5, 2.5], ["2.5", "2.5"]),
    ],
)
def test_float_times_keep_the_digits_that_tell_events_apart(times, texts):
    window = make_window("dt", lags=[0, times[1] - times[0]], time=times)
    assert wording.format_times(window) == texts


def test_long_names_keep_both_ends():
    assert wording.truncate_text("order/payment/declined", 11) == "order…lined"
    assert wording.truncate_text("退款" * 5, 11) == "退款…退款"


def test_the_fit_stands_beside_poisson():
    table, prose = format_fit(FIT).split("\n\n")
    assert table.splitlines() == [
        "On the test split   fullynn  Poisson",
        "NLL                   9.250   10.500",
        "NLL of the time       8.000    8.900",
        "NLL of the kind       1.250    1.600",
        "Next-kind accuracy    51.2%    30.0%",
        "Next-time error       2,346    3,100",
    ]
    for words in ("nats per event", "1,200 events were scored", "time in seconds", "passes"):
        assert words in prose.replace("\n", " ")


def test_a_wrong_model_is_said_to_fail():
    text = format_fit(FIT | {"rescaling": {"statistic": 0.2, "p_value": 1e-30}})
    assert "fails the time-rescaling test" in text
    assert "p < 0.001" in text


@pytest.mark.parametrize(
    ("data", "header", "windows"),
    [
        ({}, "On the test split ", "1,000 test windows, 3 uninformative;"),
        ({"data": "{may}.csv"}, "On {may}.csv ", "1,000 windows of {may}.csv, 3 uninformative;"),
    ],
)
def test_results_say_which_events_were_scored(data, header, windows):
    method = {"mean_size": 2.5, "seconds_per_window": 0.001, "compile_seconds": 1.0}
    methods = {"greedy": method | {"violations": 0}, "random": method | {"violations": None}}
    results = {"simulated": False, "notes": [], "model": FIT, "methods": methods, **data}
    results |= {"windows": 1000, "uninformative": 3, "history": 9, "targets": 2, "criterion": "x"}
    text = format_results(results)
    assert text.startswith(header)
    assert windows in text
    assert [line.split()[-1] for line in text.splitlines()[-2:]] == ["0", "-"]
