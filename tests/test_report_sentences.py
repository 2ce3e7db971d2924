"""What the answers of `why`, its findings and its verdict say, word for word."""

import math

import polars as pl
import pytest
from report_frames import (
    AWKWARD,
    FIT,
    GAIN,
    make_about,
    make_answer,
    make_cases,
    make_link,
    make_rate_window,
)

from chd_jax.report import sentences, trust
from chd_jax.report.overview import Overview, count_statuses, format_overview, with_supporting_cases
from chd_jax.report.text import format_window
from chd_jax.report.timeline import plot_case, plot_timeline
from chd_jax.report.wording import format_percent

CHANCE = "the chance that it would still have come is"
DEPLOY = f"This error is explained by a deploy 5 min earlier. Without it, {CHANCE} 2%."
FINDING = (
    "An error follows a deploy within 8.4 min, 560 times out of 700, typically 5.3 min later. "
    "That is 80%, against 2% at comparable moments without one. "
    "It accounts for 63% of error events."
)
LOWERED = {"status": "surprising", "rate": 1 / 216_000}


def format_answer(answer, **about):
    (case,) = make_cases(answer)
    return " ".join(sentences.describe_answer(case, make_about(**about)))


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (make_answer(), DEPLOY),
        (make_answer(root=("deploy", 300), root_row=49), DEPLOY),
        (
            make_answer(
                causes=[("error", 2), ("deploy", 400), ("error", 90)], root=("outage", 900)
            ),
            "This error is explained by 2 error events (2 s to 1.5 min earlier) and a deploy "
            f"6.7 min earlier. Without them, {CHANCE} 2%. "
            "The chain of causes began with an outage 15 min earlier.",
        ),
        (
            make_answer("ER Triage", [(mark, 60) for mark in "ATBCDD"], rate_without=1e-12),
            "This “ER Triage” event is explained by an “A” event 1 min earlier, a “T” event 1 min "
            f"earlier, a “B” event 1 min earlier and 3 other events. Without them, {CHANCE} <1%.",
        ),
        (
            make_answer(causes=[("restart", 300)], **LOWERED),
            "This error came in spite of a restart 5 min earlier. "
            "That holds back 95% of such events.",
        ),
        (
            make_answer(causes=[], status="diffuse"),
            "This error is explained by many earlier events, too many to list. "
            f"Without them, {CHANCE} 1%.",
        ),
        (
            make_answer(causes=[], status="diffuse", rate=1 / 216_000),
            "This error came in spite of many earlier events, too many to list. "
            "Together they hold back 90% of such events.",
        ),
        (
            make_answer(causes=[], status="activity"),
            "This error came at a time when they are common anyway. Nothing earlier added much.",
        ),
        (
            make_answer(causes=[], status="activity", _schedule=[[7, 1204, 3262]]),
            "This error was due at this time of day: 1,204 of the log's 3,262 come between 07:00 "
            "and 08:00. Nothing earlier added much.",
        ),
        (
            make_answer(causes=[], status="simultaneous", partner_mark="request"),
            "This error came at the same time as a request. The two come together far more often "
            "than by chance, and the clock cannot order them.",
        ),
        (make_answer(causes=[]), "Nothing earlier made this error much more or less likely."),
        (
            make_answer("refund", [], rate=None, rate_without=None, _model_mark="(unknown)"),
            "The model was not trained on refund events, so it has no answer.",
        ),
        (
            make_answer(row=None),
            "At this moment, an error is expected every 4.5 min. "
            "98% of that is due to a deploy 5 min earlier.",
        ),
        (
            make_answer("payment", [("block", 300)], row=None, **LOWERED),
            "At this moment, a payment is expected every 2.5 d. "
            "95% of them are held back by a block 5 min earlier.",
        ),
        (
            make_answer(causes=[], row=None),
            "At this moment, an error is expected every 4.5 min. "
            "Nothing earlier makes it much more or less likely.",
        ),
    ],
)
def test_an_answer_is_a_sentence(answer, expected):
    assert format_answer(answer) == expected


def test_a_cause_is_named_with_the_attributes_that_the_model_reads():
    columns = {"amount": 1.0, "cause_amount": 9400.0, "note": "a", "cause_note": "b"}
    one = make_answer(causes=[("payment", 300)], **columns)
    assert "a payment (amount 9,400) 5 min earlier" in format_answer(one, attributes=("amount",))
    missing = one.with_columns(cause_amount=None)
    assert "a payment 5" in format_answer(missing, attributes=("amount",))
    two = make_answer(causes=[("payment", 120), ("payment", 300)], **columns)
    assert "2 payment events (2 to 5 min earlier; the strongest has amount 9,400)" in format_answer(
        two, attributes=("amount",)
    )


def test_numbers_are_given_their_columns_name_and_a_unit():
    answer = make_answer("< 2", [(">= 4", 5.26)]).with_columns(mark=1.2, cause_mark=5.4)
    assert format_answer(answer, mark_column="size", dated=False) == (
        "This “size under 2” event is explained by a “size 4 or more” event (size 5.4) 5.3 time "
        f"units earlier. Without it, {CHANCE} 2%."
    )
    labels = [
        sentences.format_label(x, make_about(mark_column="n")) for x in ("[-1, 2.5)", 7, "E7")
    ]
    assert labels == ["n -1 to 2.5", "n 7", "E7"]


@pytest.mark.parametrize(
    ("link", "claim"),
    [
        (make_link(), FINDING),
        (
            make_link("payment", "review", when="amount above 5,000", without_cause=None),
            "A review follows a payment (amount above 5,000) within 8.4 min, 560 times out of 700, "
            "typically 5.3 min later. It accounts for 63% of review events.",
        ),
        (
            make_link(
                _median_counts={"delay_high": 316.0, "with_cause": 0.5, "without_cause": 0.1}
            ),
            "An error follows a deploy within 5.27 min, 350 times out of 700, typically 5.3 min "
            "later. That is 50%, against 10% at comparable moments without one. "
            "It accounts for 63% of error events.",
        ),
        (make_link(together_with="upgrade"), f"{FINDING} It acts only together with an upgrade."),
        (
            make_link("fix", direction="lowers", with_cause=0.1, without_cause=0.95),
            "A fix makes an error less likely: one follows within 8.4 min, 70 times out of 700. "
            "That is 10%, against 95% at comparable moments without one. It holds back 63% of the "
            "error events that would otherwise come.",
        ),
        (
            make_link("backup", "backup", delay=500.0, delay_low=499.0, without_cause=None),
            "A backup is a timer with a period of 8.3 min: another follows within 8.4 min, 560 "
            "times out of 700. It accounts for 63% of backup events.",
        ),
    ],
)
def test_a_finding_is_a_sentence(link, claim):
    assert " ".join(sentences.describe_finding(link, make_about())) == claim


NO_GAIN = {"link_gain": GAIN | {"gain": 0.01, "low": -0.02, "high": 0.04}}


@pytest.mark.parametrize(
    ("about", "counts", "level", "words"),
    [
        ({}, {}, "good", "On 1,200 held-out events, earlier events change the likelihood of each"),
        ({}, {}, "good", "by ×3.5 (95% interval ×3 to ×4.1)"),
        (NO_GAIN, {}, "doubtful", "+1% (95% interval -2% to +4.1%). That is too little to confirm"),
        (NO_GAIN, {"explained": 0}, "good", "The model names no cause"),
        ({"link_gain": GAIN | {"gain": -1, "low": -2, "high": -0.1}}, {}, "bad", "worse"),
        ({"link_gain": None}, {}, "doubtful", "too few events"),
        ({"log_size": 300}, {}, "doubtful", "only 300 events"),
        ({}, {"diffuse": 500}, "doubtful", "For 50% of these events"),
        ({}, {"unknown": 100}, "doubtful", "no answer for 20% of these events"),
        ({}, {"contradicted": 2}, "doubtful", "counts go against 2 of its 2 links"),
        (
            {"log_fit": FIT | {"rescaling": {"statistic": 0.2, "p_value": 0.0}}},
            {},
            "doubtful",
            "misjudges how soon",
        ),
    ],
)
def test_the_verdict_is_about_this_log(about, counts, level, words):
    statuses = {
        "explained": counts.get("explained", 500),
        "surprising": 0,
        "diffuse": counts.get("diffuse", 0),
    }
    about = make_about(**{"log_fit": FIT, "link_gain": GAIN, "log_size": 5000} | about)
    verdict = trust.choose_verdict(
        about, statuses, counts.get("unknown", 0), 0, counts.get("contradicted", 0)
    )
    assert verdict.level == level
    assert words in " ".join(verdict.reasons)
    assert (trust.NOT_PROOF in verdict.reasons) == (level != "bad")


def test_the_terminal_gets_the_findings_with_repeats_last():
    cases = make_cases(*[make_answer(causes=[("deploy", 1)] * 2)] * 3, make_answer(causes=[]))
    links = [make_link("error", score=99.0), make_link(), make_link("login", significant=False)]
    overview = Overview(
        count_statuses(cases.answers.lazy()), pl.DataFrame(links), make_about(log_fit=FIT)
    )
    _, findings, statuses = (x.splitlines() for x in format_overview(overview).split("\n\n"))
    assert findings[1] == f"1. {FINDING}"
    assert [line[:16] for line in findings[2:]] == ["2. Another error"]
    assert [line.split()[:2] for line in statuses] == [
        ["75%", "explained:"],
        ["25%", "spontaneous:"],
    ]


def test_findings_rank_by_events_and_evidence_and_keep_a_place_for_repeats():
    links = [
        make_link("refuted", contradicted=True, attributed_count=9999.0),
        make_link("error", attributed_count=5.0),
        make_link(
            "block", direction="lowers", attributed_count=1e6, with_cause=0.0, without_cause=0.5
        ),
        make_link("rare", share=1.0, attributed_count=10.0),
        make_link("doubtful", attributed_count=700.0, p_value=0.01),
        *(make_link(str(n), attributed_count=600.0 - 100 * n) for n in range(6)),
    ]
    findings = Overview(None, pl.DataFrame(links), make_about()).findings
    assert [x["cause"] for x in findings] == [*"012", "doubtful", "block", *"34", "error"]


def test_a_links_cases_go_in_its_direction_and_can_contradict_it():
    cases = make_cases(
        make_answer(
            causes=[("deploy", 100), ("fix", 2), ("deploy", 3)], _repeated=[False, False, True]
        ),
        *[make_answer(causes=[("fix", 1), ("patch", 100)], _repeated=False, **LOWERED)] * 2,
        make_answer(causes=[("restart", 9000)], _repeated=False),
    )
    links = [
        make_link(),
        make_link("fix", direction="lowers"),
        *map(make_link, ["login", "patch", "restart"]),
    ]
    drivers = pl.DataFrame(links).with_columns(_kinds=pl.lit(None, pl.List(pl.Int64)))
    found = with_supporting_cases(drivers, cases.answers.lazy())
    assert found["cases"].to_list() == [1, 2, 0, 0, 1]
    assert found["contradicted"].to_list() == [False, False, False, True, True]


def test_a_cause_that_misses_a_links_condition_is_no_case():
    causes = [("deploy", 100), ("deploy", 200), ("deploy", 300)]
    answers = [
        make_answer(causes=causes, _cause_kind=kinds, _repeated=[False, True, True])
        for kinds in ([0, 0, 0], [0, 1, 2], [2, 0, 0])
    ]
    links = pl.DataFrame([make_link(_kinds=[1, 2])])
    assert with_supporting_cases(links, make_cases(*answers).answers.lazy())["cases"].item() == 2


def test_links_across_sequences_are_remarked_on():
    def get_remarks(counts):
        return Overview(None, None, make_about(), ordered_pair_counts=counts).remarks

    assert "139 pairs of marks come in a fixed order between sequences" in get_remarks((54, 139))[0]
    assert get_remarks((54, 60)) == get_remarks((0, 1)) == []


def test_the_terminal_gets_few_answers_themselves_and_no_control_characters():
    cases = make_cases(make_answer(), make_answer("\x1b[2J", sequence="a\nb"))
    overview = Overview(count_statuses(cases.answers.lazy()), None, make_about(log_fit=FIT))
    text = format_overview(overview, cases)
    assert f"Sequence s, row 50, at 2024-03-01 12:00:00:\n{DEPLOY}" in text
    assert "Sequence a\\nb, row 150" in text
    assert "\x1b" not in text


def get_points(ax):
    scatters = [x for x in ax.collections if not x.get_label().startswith("_")]
    lanes = [label.get_text() for label in ax.get_yticklabels()]
    return {x.get_label(): [lanes[int(y)] for _, y in x.get_offsets()] for x in scatters}


def test_an_answer_plots_itself():
    ax = plot_case(make_cases(make_answer(root=("outage", 900))), make_about())
    assert get_points(ax) == {
        "cause": ["deploy"],
        "other recent event": ["login", "outage", "search"],
        "this event": ["error"],
    }
    ticks = [label.get_text().splitlines()[0] for label in ax.get_xticklabels()]
    assert (ticks[0], ticks[-1]) == ("-2 h", "this event")
    assert " ".join(ax.texts[0].get_text().split()).startswith(DEPLOY)


@pytest.mark.filterwarnings("error")
def test_a_plot_keeps_users_text_as_text():
    marks = [mark for mark in AWKWARD if mark.isascii()]
    cases = make_cases(make_answer("$a_$", [(mark, 5) for mark in marks], sequence="$a_$"))
    plot_case(cases, make_about()).figure.draw_without_rendering()


def format_window_text(window):
    return " ".join(format_window(window, make_about(question="rate")).split())


def test_an_explained_row_reads_as_the_same_answer():
    text = format_window_text(make_rate_window())
    assert DEPLOY in text
    assert "distilled 101 2024-03-01 12:00:00 -5 min 1.50 deploy" in text
    assert DEPLOY in format_window_text(make_rate_window(delay=1, rate="x"))  # Kept columns.


def test_a_rows_other_statuses():
    lowered = {"score_all": math.log(216_000), "importance": [None, -3.0, None]}
    assert "in spite of a deploy 5 min earlier. That holds back 95%" in format_window_text(
        make_rate_window(status="surprising", **lowered)
    )
    assert f"too many to list. Without them, {CHANCE} 1%" in format_window_text(
        make_rate_window("llt", status="diffuse")
    )


def test_a_row_without_history_is_shown():
    window = make_rate_window("t", ["error"], information=0.0)
    assert "Nothing came before this error in its sequence." in format_window_text(window)
    assert get_points(plot_timeline(window, make_about(question="rate"))) == {
        "this event": ["error"]
    }


def test_an_unknown_event_is_not_taken_for_the_target():
    window = make_rate_window(
        "dttt",
        ["deploy", "new", "error", "new"],
        lags=[0, 100, 300, 300],
        model_mark=["deploy", "(unknown)", "error", "(unknown)"],
    )
    assert DEPLOY in format_window_text(window)
    assert get_points(plot_timeline(window, make_about(question="rate")))["this event"] == ["error"]


def test_a_span_is_rounded_into_its_unit():
    assert [sentences.format_span(x, make_about()) for x in (0.9999, 3599.9)] == ["1 s", "1 h"]


def test_a_share_is_never_rounded_to_all_or_nothing():
    shares = [format_percent(x) for x in (0, 0.001, 0.5, 0.999, 1)]
    assert shares == ["0%", "<1%", "50%", ">99%", "100%"]
