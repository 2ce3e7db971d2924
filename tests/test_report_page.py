"""The page of `explain`, in a real browser."""

import io
import itertools
import re
import shutil
import subprocess

import polars as pl
import pytest
from browsing import (
    COUNT_OUTSIDE,
    FOCUS_IS_IN_SIGHT,
    PHONE,
    check_contrast,
    find_button,
    get_pager_position,
    get_style,
    get_texts,
    get_top,
    launch_browser,
    open_checked_tab,
)
from PIL import Image, ImageColor
from report_frames import AWKWARD, FIT, make_about, make_frame, make_window

from chd_jax.report import palette
from chd_jax.report.document import embed_in_notebook
from chd_jax.report.files import write_explanations
from chd_jax.report.page import render_page

FRAME = make_frame(
    make_window("ddldtt", "abcaxx", sequence="ann", kept_share=0.99, score_left=9.0),
    make_window("lllltt", "abcayy", sequence="bob"),
    make_window("ldlltt", "abcayy", sequence="cy", information=9.0, lost_share=0.6),
    make_window("ldldtt", "acccxy", sequence="dan", lost_share=0.9, score_left=None),
)
# 25 windows in which a explains x, then 10 in which c explains y.
MANY = make_frame(
    *(make_window("dlllt", "abbbx", sequence=f"x{number}") for number in range(25)),
    *(make_window("dlllt", "cbbby", sequence=f"y{number}") for number in range(10)),
)
# More marks, and longer ones, than fit across a phone or a sheet of paper.
LONG_MARKS = [f"order/payment/declined/by/bank/{number:02}" for number in range(20)]
LONG_LAGS = [*range(-20, 2), 86_400]
WIDE = make_frame(
    *(
        make_window("d" + "l" * 20 + "tt", [mark, *LONG_MARKS, mark, "end"], LONG_LAGS)
        for mark in LONG_MARKS * 5
    )
)


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    """Opens a frame's page."""
    path = tmp_path / "report.html"

    def show(frame, in_notebook=False, **about):
        write_explanations(frame, path, make_about(**about))
        if in_notebook:
            cell = embed_in_notebook(render_page(frame, make_about(**about)))
            path.write_text(f"<meta charset=utf-8><h1>Notebook</h1>{cell}", encoding="utf-8")
        page.goto(path.as_uri())
        return page

    with open_checked_tab(browser, path) as page:
        yield show


def get_sequences(page):
    return get_texts(page, "article bdi")


def get_view(page):
    """What the controls say, and what the list holds."""
    values = page.locator("#controls [name]").evaluate_all("all => all.map(each => each.value)")
    return values, get_pager_position(page), get_sequences(page)


def test_a_window_shows_its_events_times_and_sentence(show):
    page = show(FRAME)
    card = page.locator("article").first
    roles = ("distilled", "left", "target")
    assert [card.locator(f".event.{role}").count() for role in roles] == [3, 1, 2]
    assert get_texts(card, ".lane-name") == ["a", "b", "c", "x", "importance, reliance"]
    assert "2024-03-01 12:00:00" in get_texts(card, ".tick")
    assert get_texts(card, ".sentence")[0].startswith(
        "The prediction of the 2 targets rests on 3 of 4 history events: “a” ×2 and “b”. "
        "Alone, they keep 99% of"
    )
    card.locator("summary").click()
    card.locator("table").wait_for()
    assert get_texts(card, "td")[:6] == [
        "distilled",
        "100",
        "2024-03-01 09:00:00",
        "-3 h",
        "a",
        "1.50",
    ]
    assert get_texts(card, "tr.target [data-label=reliance]") == ["0.50", "0.50"]
    assert get_texts(card, ".scores b") == [
        "Information: 4.00",
        "Kept share: 0.99",
        "Lost share: 0.71",
    ]
    assert get_texts(page, ".totals dd") == ["4", "3", "2.0 of 4.0", "refined", "conditional"]


def test_windows_sort(show):
    page = show(FRAME)
    for order, expected in {
        "Fewest distilled": "cy dan ann bob",
        "Most distilled": "ann dan cy bob",
        "Most information": "cy ann dan bob",
        "Most kept when alone": "ann cy dan bob",
        "Most lost when removed": "dan ann cy bob",
        "Window number": "ann bob cy dan",
    }.items():
        page.select_option("[name=order]", label=order)
        assert get_sequences(page) == expected.split()


def test_the_papers_criterion_sorts_by_scores_with_infinity_first(show):
    frame = FRAME.with_columns(information=None, kept_share=None, lost_share=None)
    page = show(frame, criterion="paper")
    page.select_option("[name=order]", "necessary")
    assert get_sequences(page) == ["dan", "ann", "cy", "bob"]
    assert "without them, it is infinite." in get_texts(page, ".sentence")[0]


def test_filters_combine(show):
    page = show(FRAME)
    page.select_option("[name=target]", "y")
    assert get_sequences(page) == ["cy", "dan", "bob"]
    page.select_option("[name=status]", "explained")
    assert get_sequences(page) == ["cy", "dan"]
    page.fill("[name=sequence]", "AN")
    assert get_sequences(page) == ["dan"]
    page.select_option("[name=distilled]", "b")
    assert get_pager_position(page) == "No window matches"


def test_caveats_summary_and_fit(show):
    frame = make_frame(*[make_window("dlllt", "abbbx")] * 8)
    page = show(frame, simulated=True, notes=("A note.",), fit=FIT)
    assert get_texts(page, "header .caveat")[1:] == ["A note."]
    assert "simulated" in get_texts(page, "header .caveat")[0]
    assert get_texts(page, "#findings li") == [
        "To predict x, the model relies on earlier a events, in 8 windows. They are 100% of what "
        "it relies on, but 25% of the history. In those windows, the target comes 4 h (4 h to 4 h) "
        "later."
    ]
    assert get_texts(page, "#pairs td") == [
        *("a", "100% against 25%", "4 h (4 h to 4 h)", "8 windows"),
        *("b", "0% against 75%", "", ""),
    ]
    assert get_texts(page, "#verdict")[0].startswith("On the test split, the model predicts better")
    assert get_texts(page, "#fit td")[:2] == ["9.250", "10.500"]
    middle = page.locator(".rescaling .curve").evaluate(
        "({points}) => [points[50].x, points[50].y]"
    )
    assert middle == pytest.approx([0.5, 0.5**1.1], abs=1e-4)


def test_the_fit_on_this_log_comes_first(show):
    page = show(FRAME, fit=FIT, log_fit=FIT | {"test_nll": 11.0}, coverage="The last windows.")
    assert get_texts(page, "#coverage") == ["The last windows."]
    assert get_texts(page, "#verdict.caveat")[0].startswith(
        "On this log, the model predicts no better"
    )
    assert get_texts(page, "#fit thead th:first-child") == ["On this log", "On the test split"]
    assert get_texts(page, "#fit tbody tr:first-child td") == [
        "11.000",
        "10.500",
        "9.250",
        "10.500",
    ]


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"sequence_events": 1850}, "6 of the sequence's 1,850 events"),
        ({"sequence_events": 6}, "all 6 events of the sequence"),
        ({}, "6 events in this window"),
    ],
)
def test_a_card_says_how_much_of_its_sequence_it_holds(show, columns, words):
    page = show(make_window(**columns))
    assert get_texts(page, "article .facts") == [f"{words} · cut at 2024-03-01 12:00:00"]


@pytest.mark.parametrize(("query", "found"), [("NA", "NA"), (" 7", "7"), ("Na", "na NA NAB ANA")])
def test_an_exact_name_lists_no_other(show, query, found):
    others = [make_window(sequence=name) for name in ("ANA", "NAB", "17", "70", "na")]
    page = show(make_frame(*others, *(make_window(sequence=name) for name in ("NA", "7"))))
    page.fill("[name=sequence]", query)
    assert get_sequences(page) == found.split()


def test_a_finding_links_to_the_windows_that_it_counts(show):
    page = show(MANY)
    assert get_texts(page, "#findings a") == ["25 windows", "10 windows"]
    page.click("#findings a >> nth=1")
    expected = ["", "c", "y", "", "explained"], "1–10 of 10", [f"y{n}" for n in range(10)]
    assert get_view(page) == expected
    assert get_top(page, "#windows") == 0


def test_a_window_has_a_link_that_opens_it_afresh(show):
    page = show(MANY)
    page.fill("[name=sequence]", "y7")
    address = page.locator("article h3 a").evaluate("link => link.href")
    page.goto("about:blank")
    page.goto(address)
    assert get_sequences(page) == ["y7"]
    assert page.locator("article table").is_visible()
    assert get_top(page, "#windows") == 0
    page.click("text=Show all windows")
    assert get_pager_position(page) == "1–10 of 35"


def test_an_address_that_is_copied_after_a_filter_opens_at_the_list(show):
    page = show(MANY)
    page.select_option("[name=target]", "x")
    address = page.url
    page.goto("about:blank")
    page.goto(address)
    assert get_top(page, "#windows") == 0


def test_back_unfolds_what_was_unfolded(show):
    page = show(MANY)
    page.click("article summary >> nth=1")
    page.click("article h3 a >> nth=0")
    page.go_back()
    assert page.locator("article details").evaluate_all("all => all.findIndex(x => x.open)") == 1


def test_back_and_forward_retrace_each_view(show):
    page = show(MANY, fit=FIT)
    steps = [
        lambda: page.select_option("[name=target]", "x"),
        lambda: find_button(page, "Next").click(),
        lambda: page.click("article h3 a"),
        lambda: page.click("text=Show all windows"),
        lambda: page.locator("[name=sequence]").press_sequentially("x12"),
    ]
    views = [get_view(page)]
    for step in steps:
        step()
        views.append(get_view(page))
    totals = ["1–10 of 35", "1–10 of 25", "11–20 of 25", "1–1 of 1", "1–10 of 35", "1–1 of 1"]
    assert [view[1] for view in views] == totals
    for view in reversed(views[:-1]):
        page.go_back()
        assert get_view(page) == view
    page.go_forward()
    assert get_view(page) == views[1]


def test_back_returns_to_the_readers_place(show):
    page = show(MANY)
    link = page.locator("article h3 a").nth(7)
    link.scroll_into_view_if_needed()
    position = page.evaluate("scrollY")
    link.click()
    page.go_back()
    page.wait_for_function("place => scrollY === place", arg=position)


def test_the_view_survives_a_section_link_a_reload_and_leaving(show):
    page = show(MANY, fit=FIT)
    page.select_option("[name=target]", "x")
    find_button(page, "Next").click()
    page.click("nav >> text=Evidence of fit")
    expected = ["", "", "x", "", "explained"], "11–20 of 25", [f"x{n}" for n in range(10, 20)]
    assert get_view(page) == expected
    page.reload()
    assert get_view(page) == expected
    page.goto("about:blank")
    page.go_back()
    assert get_view(page) == expected


@pytest.mark.parametrize(
    ("link", "expected"),
    [
        ("page=99", "31–35 of 35"),
        ("per_page=50", "1–35 of 35"),
        ("page=x&per_page=0&order=constructor&at=nowhere&%", "1–10 of 35"),
        ("target=gone", "No window matches"),
        ("window=99", "No window matches"),
    ],
)
def test_an_edited_link_still_shows_something(show, link, expected):
    page = show(MANY)
    page.goto(f"{page.url}#{link}")
    assert get_pager_position(page) == expected


def test_the_keyboard_reaches_everything_and_focus_stays_in_sight(show):
    page = show(MANY, fit=FIT)
    page.set_viewport_size(PHONE)
    stops = page.locator("a, summary, input, select, button:enabled").filter(visible=True)
    for stop in stops.all():
        page.keyboard.press("Tab")
        assert stop.evaluate("node => node === document.activeElement")
        assert page.evaluate(FOCUS_IS_IN_SIGHT)
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    assert get_pager_position(page) == "11–20 of 35"
    assert page.evaluate("document.activeElement.textContent") == "Next"
    assert page.evaluate(FOCUS_IS_IN_SIGHT)
    for key in ("Tab", "Enter"):  # To the first window.
        page.keyboard.press(key)
    assert get_sequences(page) == ["x10"]


@pytest.mark.parametrize("width", [320, 390, 700, 1200])
def test_nothing_is_out_of_view_at_any_width(show, width):
    page = show(WIDE, title="a_long_name_" * 9, fit=FIT, log_fit=FIT)
    page.set_viewport_size(PHONE | {"width": width})
    page.click("#summary summary")
    page.click("article summary")
    page.locator("article table").wait_for()
    assert page.locator("body *").evaluate_all(COUNT_OUTSIDE) == 0
    scrolling = "nodes => nodes.filter(node => /auto|scroll/.test(getComputedStyle(node).overflow))"
    assert page.locator("body *").evaluate_all(scrolling) == []
    card = page.locator("article").first
    assert card.locator(".plot").evaluate("plot => plot.clientWidth") > 0.6 * width
    clipped = "names => names.filter(name => name.scrollWidth > name.clientWidth).length"
    assert card.locator(".lane-name").evaluate_all(clipped) == 0
    ticks = card.locator(".tick:not(.faint)").filter(visible=True).all()
    boxes = [tick.bounding_box() for tick in ticks]
    assert len(boxes) >= 3
    assert all(a["x"] + a["width"] < b["x"] for a, b in itertools.pairwise(boxes))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_labels_are_legible_in_both_themes(show, scheme):
    page = show(FRAME, fit=FIT)
    min_ratios = [
        (".sentence", "color", 4.5),
        (".lane-name", "color", 4.5),
        ("article a", "color", 4.5),
        (".tick", "fill", 4.5),
        (".tick.faint", "fill", 4.5),
        (".rescaling text", "fill", 4.5),
        (".event.distilled", "fill", 3),
        (".event.left", "stroke", 3),
    ]
    check_contrast(page, scheme, "article", min_ratios)


def test_forced_darkening_leaves_the_labels_legible(show):
    page = show(FRAME)
    browser_tools = page.context.new_cdp_session(page)
    browser_tools.send("Emulation.setAutoDarkModeOverride", {"enabled": True})
    picture = page.locator(".tick").filter(visible=True).first.screenshot()
    darkest, lightest = Image.open(io.BytesIO(picture)).convert("L").getextrema()
    assert lightest - darkest > 150


def test_printing_keeps_every_row_and_target_in_colour(show, tmp_path):
    if not (shutil.which("pdftotext") and shutil.which("pdftoppm")):
        pytest.skip("reading the PDF needs Poppler")
    page = show(WIDE, fit=FIT)
    page.emulate_media(color_scheme="dark")
    pdf = tmp_path / "report.pdf"
    page.pdf(path=pdf, format="A4")
    text = " ".join(subprocess.check_output(["pdftotext", "-raw", pdf, "-"], text=True).split())
    rows = page.locator("#pairs td:first-child").count()
    assert len(re.findall(r"\d% against \d", text)) == rows == 40
    assert text.count("+1 d") == 10  # Each card's last target, at its right edge.
    assert "1–10 of 100" in text
    assert "Previous" not in text
    assert page.locator("details[open]").count() == 0
    subprocess.check_call(["pdftoppm", "-r", "60", "-png", pdf, tmp_path / "sheet"])
    sheets = [Image.open(path).convert("RGB") for path in sorted(tmp_path.glob("sheet*.png"))]
    colors = {color for sheet in sheets for _, color in sheet.getcolors(2**24)}
    # The tint is only behind targets, and the light theme's.
    assert {ImageColor.getrgb(each) for each in (palette.ORANGE, palette.TINT)} <= colors
    page.emulate_media(media="print")
    assert get_style(page, ".shares i", "printColorAdjust") == "exact"


def test_in_a_notebook_links_stay_within_the_frame(show):
    notebook = show(MANY, in_notebook=True, title='"></iframe>&amp;')
    page = notebook.frames[1]
    assert get_texts(page, "h1") == ['"></iframe>&amp;']
    page.click("#findings a >> nth=0")
    find_button(page, "Next").click()
    assert get_pager_position(page) == "11–20 of 25"
    assert get_texts(notebook, "h1") == ["Notebook"]
    assert "#" not in notebook.url


def test_users_text_stays_text(show):
    marks = [*AWKWARD, "a&b=#c+ %41\"'"]
    windows = [make_window("dlt", [mark, "z", mark], sequence="<b>x</b>") for mark in marks]
    about = {"title": "</title><b>x</b>", "notes": ("<b>x</b>",), "coverage": "<b>x</b>"}
    page = show(make_frame(*windows * 10), **about)
    assert get_sequences(page)[:1] == get_texts(page, "header .caveat") == ["<b>x</b>"]
    assert get_texts(page, "#coverage") == ["<b>x</b>"]
    assert get_texts(page, "h1") == ["</title><b>x</b>"]
    for selector in (".lane-name", "#pairs th bdi", "#pairs td bdi", "[name=target] option"):
        assert set(marks) <= set(get_texts(page, selector))
    assert set(get_texts(page, "#findings bdi")) < set(marks)
    page.click("#summary summary")
    for mark, link in zip(
        get_texts(page, "#pairs th bdi"), page.locator("#pairs a").all(), strict=True
    ):
        link.click()
        assert get_view(page)[:2] == (["", mark, mark, "", "explained"], "1–10 of 10")


def test_thousands_of_windows_are_sampled_and_paged(show):
    numbers = pl.DataFrame({"window": range(6000)})
    page = show(numbers.join(make_window("dt").drop("window"), how="cross").sort("window", "row"))
    assert "an even sample: 5,000 of 6,000 windows" in get_texts(page, "header .caveat")[0]
    assert find_button(page, "Previous").is_disabled()
    find_button(page, "Next").click()
    assert get_pager_position(page) == "11–20 of 5,000"
    assert len(get_sequences(page)) == 10
    assert get_texts(page, "article h3")[0] == "Sequence s, window 12"


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (make_window().clear(), "No window matches"),
        (make_window("lt", lags=[0, 0]), "1–1 of 1"),
        (make_window(importance=float("nan"), score_left=float("inf"), mark=2.5), "1–1 of 1"),
    ],
    ids=["empty", "tied and uninformative", "not finite"],
)
def test_degenerate_frames_render(show, frame, expected):
    assert get_pager_position(show(frame)) == expected
