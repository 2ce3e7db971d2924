"""The page of `why` for frames that no simulation gives: verdicts, odd text and dense graphs."""

import itertools

import polars as pl
import pytest
from browsing import (
    COUNT_OUTSIDE,
    PHONE,
    check_contrast,
    get_texts,
    launch_browser,
    open_checked_tab,
)
from report_frames import (
    AWKWARD,
    FIT,
    GAIN,
    make_about,
    make_answer,
    make_cases,
    make_frame,
    make_link,
    make_rate_window,
)

from chd_jax.report.decisions import NO_FIXES, Decisions
from chd_jax.report.overview import NO_FINDINGS, Overview, count_statuses
from chd_jax.report.page import render_page
from chd_jax.report.why_page import LogStatistics, render_answer, render_why_page

CASES = make_cases(
    make_answer(root=("outage", 900), _link=0),
    make_answer("refund", [("fix", 60)], status="surprising", rate=1e-5, sequence="mild"),
    make_answer("refund", [("fix", 5)], status="surprising", rate=1e-7, sequence="odd"),
)
NO_DECISIONS = Decisions([], [], [], 0, 0)


def render_test_page(cases=CASES, links=(), decisions=NO_DECISIONS, **about):
    about = make_about(**{"fit": FIT, "log_fit": FIT, "link_gain": GAIN} | about)
    drivers = pl.DataFrame(links or [make_link(significant=False)])
    overview = Overview(count_statuses(cases.answers.lazy()), drivers, about)
    marks = pl.concat([drivers["cause"], drivers["effect"], cases.events["_model_mark"]]).unique()
    statistics = LogStatistics(pl.DataFrame({"mark": marks, "count": 1, "incident_count": 0}))
    return render_why_page(overview, cases, decisions, statistics)


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def open_page(browser, tmp_path):
    path = tmp_path / "why.html"

    def open_page(text):
        path.write_text(text, encoding="utf-8")
        page.goto(path.as_uri())
        return page

    with open_checked_tab(browser, path) as page:
        yield open_page


@pytest.mark.parametrize(
    ("about", "level", "headline"),
    [
        ({}, "good", "These answers are a fair guide to this log."),
        ({"log_size": 300}, "doubtful", "Read these answers with care."),
        ({"link_gain": None}, "doubtful", "Read these answers as hints."),
        (
            {"link_gain": GAIN | {"gain": -1, "low": -2, "high": -0.1}},
            "bad",
            "Do not rely on these answers.",
        ),
    ],
)
def test_the_verdict_stands_above_every_view(open_page, about, level, headline):
    page = open_page(render_test_page(**about))
    assert get_texts(page, f"#verdict.{level} b") == [headline]
    assert page.locator("#verdict span").is_visible()
    page.click("nav >> text=Events")
    assert page.inner_text("#verdict").strip() == headline


@pytest.mark.parametrize(("fixes", "words"), [([], NO_FIXES), (None, "cannot replay")])
def test_a_page_without_findings_says_so(open_page, fixes, words):
    page = open_page(render_test_page(decisions=NO_DECISIONS._replace(fixes=fixes)))
    text = page.inner_text("main")
    assert NO_FINDINGS in text and words in text and "None: no event is" in text
    assert page.locator("#graph").count() == 0


def test_a_sort_follows_the_figure_shown_and_keeps_the_focus(open_page):
    answers = [
        make_answer(rate=1.0, rate_without=x, baseline=0.01 - x / 99) for x in (0.2, 0.03, 0.1)
    ]
    page = open_page(render_test_page(make_cases(make_answer(causes=[]), *answers)))
    page.click("nav >> text=Events")
    name = "Chance without its causes"
    for expected in (["3%", "10%", "20%", ""], ["20%", "10%", "3%", ""]):
        page.get_by_role("button", name=name).click()
        assert get_texts(page, f'td[data-label="{name}"]') == expected
        assert page.evaluate("document.activeElement.textContent") == name


def test_the_most_surprising_event_of_a_mark_opens(open_page):
    page = open_page(render_test_page())
    assert get_texts(page, "#surprises li a") == ["Sequence odd, row 250, at 2024-03-01 12:00:00"]
    page.click("#surprises li a")
    assert get_texts(page, ".sentence") == [
        "This refund came in spite of a fix 5 s earlier. That holds back >99% of such events."
    ]


def test_a_card_has_its_timeline_its_causes_and_kept_columns(open_page):
    causes = [("deploy", 300), ("restart", 30)]
    columns = {"host": "web-1", "cause_host": "db-2", "effect": [2.0, -0.3]}
    cases = make_cases(make_answer(causes=causes, probability=[0.8, 0.0], **columns))
    page = open_page(render_test_page(cases))
    page.goto(f"{page.url}#view=event&id=50")
    assert get_texts(page, ".facts") == ["sequence s · row 50 · host: web-1"]
    assert get_texts(page, ".lane-name") == ["error", "deploy", "restart", "search", "login"]
    assert [get_texts(row, "td") for row in page.locator("article tbody tr").all()] == [
        ["deploy", "5 min", "80%", "14%", "db-2"],
        ["restart", "30 s", "<1%", ">99%", "db-2"],
    ]
    assert "the others stand in for it" in page.inner_text("article")
    ticks = page.locator(".wide-ticks .tick")
    later, earlier = (ticks.get_by_text(x).bounding_box() for x in ("−1 min", "−10 min"))
    assert earlier["x"] < page.locator(".event.distilled").first.bounding_box()["x"] < later["x"]


@pytest.mark.parametrize("omitted_count", [0, 500])
def test_a_cards_timeline_shows_that_events_are_left_out(open_page, omitted_count):
    cases = make_cases(make_answer())
    is_search = pl.col("mark") == "search"
    events = cases.events.with_columns(_omitted=is_search.cast(int) * omitted_count)
    page = open_page(render_test_page(type(cases)(cases.answers, events)))
    page.goto(f"{page.url}#view=event&id=50")
    assert page.locator("rect.omitted").count() == bool(omitted_count)


@pytest.mark.parametrize("width", [320, 800, 1200])
def test_the_middle_of_each_arrow_opens_its_own_link(open_page, width):
    names = ["Take in charge ticket", "Resolve ticket", "Wait for the customer to answer"]
    links = [make_link(a, b, cases=1) for a, b in itertools.permutations(names, 2)]
    page = open_page(render_test_page(links=links))
    page.set_viewport_size(PHONE | {"width": width})
    page.reload()
    assert set(get_texts(page, ".box")) == set(names)
    for index, link in enumerate(links):
        page.locator(".handle circle").nth(index).click()
        assert get_texts(page, "#detail h2") == [f"{link['cause']} leads to {link['effect']}"]
        page.go_back()


def test_a_link_that_no_answer_lists_has_examples_from_the_log(open_page):
    page = open_page(
        render_test_page(links=[make_link(direction="lowers", cases=0, _instances=[49])])
    )
    for scheme in ("light", "dark"):
        check_contrast(page, scheme, ".card", [(".arrow path", "stroke", 3)])
    page.click(".handle circle")
    assert get_texts(page, ".instances li") == ["2024-03-01 11:55:00 in s"]


def test_nothing_is_out_of_view_or_covered_at_any_width(open_page):
    marks = [f"order/payment/declined/by/bank/{number:02}" for number in range(20)]
    answer = make_answer(marks[0], [(x, 9) for x in marks], note="x" * 999, cause_note="y" * 999)
    links = [make_link(cause, effect) for cause in marks[:3] for effect in marks[-8:]]
    page = open_page(render_test_page(make_cases(answer), links, title="a_long_name_" * 9))
    address = page.url
    for width in (320, 390, 800, 1200):
        page.set_viewport_size(PHONE | {"width": width})
        page.goto(f"{address}#")
        assert page.locator("body *").evaluate_all(COUNT_OUTSIDE) == 0
        boxes = [x.bounding_box() for x in page.locator(".box").all()]
        assert len(boxes) == 11
        for a, b in itertools.combinations(boxes, 2):
            assert any(
                a[x] + a[size] <= b[x] or b[x] + b[size] <= a[x]
                for x, size in (("x", "width"), ("y", "height"))
            )
        page.goto(f"{address}#view=event&id=50")
        assert page.locator("body *").evaluate_all(COUNT_OUTSIDE) == 0
    assert get_texts(page, ".lane-name")[-1] == "7 more"


def test_users_text_stays_text(open_page):
    marks = [*AWKWARD, "a&b=#c+ %41\"'", "__proto__"]
    kept = {"<b>x</b>": "<i>y</i>", "cause_<b>x</b>": "<i>z</i>"}
    cases = make_cases(*(make_answer(x, [(x, 5)], sequence=x, **kept) for x in marks))
    page = open_page(
        render_test_page(cases, [make_link(marks[0], x, when="<u>w</u>") for x in marks])
    )
    assert set(get_texts(page, ".box")) == set(marks)
    assert "(<u>w</u>)" in get_texts(page, "#findings li")[0]
    for index, mark in enumerate(get_texts(page, ".box")):
        page.locator(".box").nth(index).press("Enter")
        assert get_texts(page, "#detail h2 bdi") == [mark]
        page.go_back()
    page.click("nav >> text=Events")
    assert get_texts(page, "#rows td:nth-child(2)") == get_texts(page, "#rows td:nth-child(3)")
    assert get_texts(page, "#rows td:nth-child(2)") == marks
    assert get_texts(page, "#rows th")[-1] == "<b>x</b>"
    page.click("#rows td a")
    assert get_texts(page, ".facts > bdi") == ["<b>x</b>: <i>y</i>"]


def test_explained_rows_get_this_page(open_page):
    first = make_rate_window("t", ["error"], information=0.0)
    page = open_page(
        render_page(make_frame(make_rate_window(), first), make_about(question="rate"))
    )
    assert [text[:39] for text in get_texts(page, ".sentence")] == [
        "This error is explained by a deploy 5 m",
        "Nothing came before this error in its s",
    ]
    assert get_texts(page, ".lane-name") == ["error", "deploy", "login"]
    assert get_texts(page, "nav a") == ["Summary", "Events"]


def test_one_answer_shows_itself_in_a_notebook(open_page):
    cell = render_answer(make_cases(make_answer(row=None)), make_about(log_fit=FIT))
    page = open_page(f"<meta charset=utf-8>{cell}").frames[1]
    assert get_texts(page, ".sentence")[0].startswith("At this moment, an error is expected every")
    assert page.locator(".event").count() == 4
    assert page.evaluate("document.documentElement.scrollHeight <= innerHeight")
