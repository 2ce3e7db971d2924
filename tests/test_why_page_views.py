"""The views of the page of `why`, in a real browser, against plain counts from a simulated log."""

import re
import shutil
import subprocess
from urllib.parse import urlencode

import polars as pl
import pytest
from additive_runs import fit_without_gate
from browsing import (
    COUNT_OUTSIDE,
    FOCUS_IS_IN_SIGHT,
    PHONE,
    check_contrast,
    find_button,
    get_pager_position,
    get_texts,
    get_top,
    launch_browser,
    launch_firefox,
    open_checked_tab,
)
from why_pages import compute_answers, simulate_table

import chd_jax as chd
from chd_jax.attribution import case_collector
from chd_jax.data import scenarios

TABLE = simulate_table().with_row_index("row")
VIEWS = ["", "events", "incidents", "sequences"]


@pytest.fixture(scope="module")
def answers(run):
    return compute_answers(run, TABLE.drop("row"))


@pytest.fixture(scope="module")
def whole_page(answers):
    return answers._report.render_html()


@pytest.fixture(scope="module")
def sampled_page(answers):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(case_collector, "MAX_BYTES", 100_000)
        patch.setattr(case_collector, "SAMPLE_BYTES", 100_000)
        patch.setattr(case_collector, "_MAX_SHORT_LENGTH", 20)
        return answers._report.render_html()


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def open_page(browser, whole_page, tmp_path):
    path = tmp_path / "why.html"

    def open_page(text=whole_page, **view):
        path.write_text(text, encoding="utf-8")
        page.goto("about:blank")
        page.goto(f"{path.as_uri()}#{urlencode(view)}")
        return page

    with open_checked_tab(browser, path) as page:
        yield open_page


def parse_counts(text):
    return [int(x.replace(",", "")) for x in re.findall(r"\d[\d,]*", text)]


def get_total(page):
    """The length of the list on show."""
    return parse_counts(get_pager_position(page))[-1]


def get_column(page, name, table="section:not([hidden]) .sortable"):
    return get_texts(page, f'{table} td[data-label="{name}"]')


def list_detail_views(answers):
    incident = answers.list_incidents()["incident"][0]
    row = answers.to_frame().filter(mark="refund", status="explained")["row"][0]
    ids = {"incident": incident, "event": row, "sequence": "A", "kind": "error", "link": 0}
    return [{"view": view, "id": value} for view, value in ids.items()]


def test_it_opens_with_the_decision(open_page, answers):
    page = open_page()
    headings = ["What to fix first", "The largest incidents", "Main findings"]
    assert get_texts(page, "#home h2")[:3] == headings
    counts = dict(TABLE["mark"].value_counts().rows())
    assert get_texts(page, "#fixes li")[0].startswith("Preventing “deploy”")
    count, avoided, _, low, high = parse_counts(get_texts(page, "#fixes li")[0])
    assert count == counts["deploy"] and low <= avoided <= high
    assert avoided == pytest.approx(counts["error"] + counts["refund"], rel=0.02)
    sizes = [parse_counts(text)[0] for text in get_texts(page, "#largest li a")]
    assert sizes == answers.list_incidents()["event_count"].to_list()[:3]
    shown = zip(get_column(page, "Kind"), get_column(page, "Events"), strict=True)
    assert {kind: parse_counts(text)[0] for kind, text in shown} == counts


def test_no_view_has_jargon_or_numbers_that_cannot_be_checked(open_page, answers):
    for view in [*({"view": x} for x in VIEWS), *list_detail_views(answers)]:
        text = open_page(**view).inner_text("body")
        assert not re.search(r"\b(cases?|marks?|NLL|traces|refined|million|times as)\b", text), view
    page = open_page()
    page.click("#technical summary")
    assert "NLL is the negative log-likelihood" in page.inner_text("#fit")


def test_a_page_for_some_marks_says_so(open_page, answers):
    read = answers.questions.read
    page = open_page(chd.why(read.run, read.log, "refund")._report.render_html())
    assert get_texts(page, "#coverage")[0].startswith("Only “refund” events were asked about.")
    assert "events of “refund”" in get_texts(page, "#fixes li")[0]
    assert get_column(page, "Explained by earlier events").count("not asked") == 4
    page.click("#largest li a >> nth=0")
    assert get_column(page, "Kind")[0] == "deploy"
    page.click("#rows td a >> nth=0")
    assert "has no answer for this event" in get_texts(page, ".sentence")[0]


def test_every_count_opens_a_list_of_that_length(open_page):
    page = open_page()
    for selector in ("#statuses a", "#kind-table td:last-child a", "#largest .help a"):
        for index, text in enumerate(get_texts(page, selector)):
            page.locator(selector).nth(index).click()
            assert get_total(page) == parse_counts(text)[0]
            page.go_back()


def test_an_incident_is_a_tree_from_its_root(open_page, answers):
    incident = answers.list_incidents().row(0, named=True)
    members = answers.to_frame().filter(incident=incident["incident"]).unique("row")
    page = open_page()
    page.click("#largest li a >> nth=0")
    assert get_texts(page, "#detail h2") == ["An incident that began with deploy"]
    assert get_total(page) == len(members) == incident["event_count"]
    counts = dict(members["mark"].value_counts().rows())
    assert [x.split(" after")[0] for x in get_texts(page, ".outline li li")] == [
        f"{counts[mark]} × {mark}" for mark in ("error", "refund")
    ]
    assert page.locator(".outline li li li").count() == 1  # The refunds hang from the errors.
    assert 0.8 * len(members) < page.locator(".edge").count() < len(members)
    assert get_column(page, "Events it set off")[0] == str(len(members) - 1)


def test_an_incident_crosses_devices(open_page, run):
    events = scenarios.Scenario((scenarios.add_network,), 20).generate_events(1)
    answers = chd.why(fit_without_gate(run, events), events)
    incident = answers.list_incidents().row(0, named=True)
    page = open_page(answers._report.render_html(), view="incident", id=incident["incident"])
    assert len(get_texts(page, ".lane-name")) == incident["sequence_count"] > 2
    assert get_texts(page, ".lane-name")[0] == f"sequence {incident['sequence']}"
    assert get_total(page) == incident["event_count"]
    table = answers.to_frame().filter(pl.len().over("target") == 1)
    answer = table.filter(pl.col("cause_sequence") != pl.col("sequence")).row(0, named=True)
    page.goto(f"{page.url.split('#')[0]}#view=event&id={answer['row']}")
    assert get_column(page, "Sequence", "article") == [answer["cause_sequence"]]


def test_an_event_links_to_its_causes_and_to_what_it_set_off(open_page, answers):
    answer = answers.to_frame().filter(mark="refund").sort("probability", nulls_last=False)[-1]
    page = open_page(view="event", id=answer["row"][0])
    sentence = get_texts(page, ".sentence")[0]
    assert re.match(r"This refund is explained by (an|\d) error", sentence)
    assert re.search(r"come is <?[1-9]%\. The chain of causes began with a deploy \(size", sentence)
    assert "A refund follows an error within" in get_texts(page, "article .findings")[0]
    page.click('td[data-label="Cause"] a >> nth=0')
    assert f"row {answer['cause_row'][0]} " in get_texts(page, ".facts")[0]
    assert f"id={answer['row'][0]}" in "".join(
        page.locator("#rows td:first-child a").evaluate_all("all => all.map(x => x.href)")
    )


def test_a_nightly_job_is_due(open_page):
    backups = TABLE.filter(mark="backup")
    page = open_page(view="event", id=backups["row"][40])
    assert get_texts(page, ".sentence")[0].startswith(
        f"This backup was due at this time of day: {len(backups)} of the log's {len(backups)} "
        "come between 02:00 and 03:00."
    )


def test_an_exact_name_opens_only_that_sequence(open_page):
    page = open_page(view="events")
    page.fill("[name=sequence]", "A")
    assert get_total(page) == len(TABLE.filter(sequence="A"))
    page.click("nav >> text=Sequences")
    page.fill("[name=name]", "A")
    assert get_column(page, "Sequence") == ["A"]
    page.fill("[name=name]", "b")
    assert get_column(page, "Sequence") == ["BA", "AB"]


def test_a_sequence_has_its_summary_timeline_and_bursts(open_page):
    own = TABLE.filter(sequence="A")
    page = open_page(view="sequence", id="A")
    assert parse_counts(get_texts(page, "#detail .lead")[0])[0] == get_total(page) == len(own)
    lines = get_texts(page, ".story li")
    assert len(lines) <= 7
    assert f"{len(own.filter(mark='login'))} × login" in lines[-1]
    assert "set off" in " ".join(lines)
    assert page.locator("rect.omitted").count() == 0
    count = parse_counts(get_texts(page, ".bursts a")[0])[0]
    page.click(".bursts a >> nth=0")
    assert get_total(page) == count
    assert "deploy" in get_column(page, "Kind")


def test_a_links_examples_meet_its_condition_and_its_effect_is_shown_by_size(open_page):
    page = open_page()
    page.click("#findings li:has-text('follows a deploy') a")
    threshold = float(
        re.search(r"size at least ([\d.]+)\)", get_texts(page, "#detail .lead")[0])[1]
    )
    data, index = page.evaluate("JSON.parse(data.textContent)"), int(page.url.rsplit("=", 1)[1])
    causes = pl.DataFrame(data["causes"], strict=False).filter(link=index)["event"]
    rows = pl.Series(data["events"]["row"]).gather(causes)
    assert TABLE[rows]["size"].min() >= threshold
    causes, effects = (
        [parse_counts(x)[0] for x in get_column(page, name, ".sizes")]
        for name in ("Causes", "Their direct effects")
    )
    assert sum(causes) == len(TABLE.filter(mark="deploy"))
    assert sum(effects) == pytest.approx(len(TABLE.filter(mark="error")), rel=0.02)
    assert effects[0] == 0 and effects[-2] / causes[-2] > 4


def test_attributes_filter_and_sort(open_page):
    page = open_page(view="events")
    page.select_option("[name=column]", "size")
    page.fill("[name=min]", "9")
    page.fill("[name=max]", "80")
    expected = TABLE.filter(pl.col("size").is_between(9, 80))["size"].sort(descending=True)
    assert get_total(page) == len(expected)
    find_button(page, "size").click()
    assert get_column(page, "size") == [str(x) for x in expected[:25]]
    page.select_option("[name=column]", "team")
    page.fill("[name=value]", "web")
    assert get_total(page) == len(TABLE.filter(team="web"))


def test_a_sample_keeps_whole_incidents_and_says_what_it_lacks(open_page, sampled_page, answers):
    incidents = answers.list_incidents()
    page = open_page(sampled_page)
    count, shown_count = parse_counts(get_texts(page, "#largest .help")[0])[1:]
    assert count == len(incidents) > shown_count > 10
    text = get_texts(page, "#statuses small")[0]
    assert parse_counts(text)[0] == (answers.statuses == "explained").sum()
    page.click("#statuses a >> nth=0")
    assert f"({get_total(page)} on this page)" in text

    page = open_page(sampled_page, view="incidents", per_page=100)
    assert get_total(page) == shown_count
    sizes = [int(x) for x in get_column(page, "Events")]
    assert sizes[:3] == incidents["event_count"].to_list()[:3]
    for index in (0, shown_count // 2, shown_count - 1):
        page.locator("#rows td:first-child a").nth(index).click()
        assert get_total(page) == sizes[index]
        page.go_back()


def test_a_timeline_shows_where_events_are_left_out(open_page, sampled_page):
    page, length = open_page(sampled_page, view="sequence", id="A"), len(TABLE.filter(sequence="A"))
    omitted = [parse_counts(x)[0] for x in get_texts(page, "rect.omitted title")]
    assert get_total(page) + sum(omitted) == length > get_total(page)
    assert page.locator("rect.count").count() == min(length, 100)


def test_a_copied_address_opens_at_its_list(open_page):
    page = open_page(view="events")
    page.select_option("[name=kind]", "error")
    address, total = page.url, get_total(page)
    page.goto("about:blank")
    page.goto(address)
    assert (get_total(page), get_top(page, "#events")) == (total, 0)


def test_back_keeps_the_view_the_position_and_what_was_unfolded(open_page):
    page = open_page()
    page.click("#technical summary")
    link = page.locator("#kind-table a").first
    link.scroll_into_view_if_needed()
    position = page.evaluate("scrollY")
    link.click()
    page.click(".tally a >> nth=0")
    find_button(page, "Next").click()
    assert page.evaluate("document.activeElement.textContent") == "Next"
    page.reload()
    assert get_pager_position(page).startswith("26–50")
    for _ in range(3):
        page.go_back()
    page.wait_for_function("position => scrollY === position", arg=position)
    assert page.locator("#fit").is_visible()


def test_the_arrow_keys_in_a_filter_make_one_step(open_page):
    page = open_page(view="events")
    length = page.evaluate("history.length")
    for _ in range(3):
        page.press("[name=kind]", "ArrowDown")
    assert page.input_value("[name=kind]") == "error"
    assert page.evaluate("history.length") == length + 1


@pytest.mark.parametrize(
    "address",
    ["view=constructor", "view=event&id=-1", "view=link&id=length", "view=events&sort=99&page=x"],
)
def test_an_edited_address_still_shows_something(open_page, address):
    page = open_page()
    page.goto(f"{page.url}{address}")
    assert len(page.inner_text("main")) > 20


def test_links_and_back_work_in_firefox(whole_page, tmp_path):
    (tmp_path / "why.html").write_text(whole_page, encoding="utf-8")
    with launch_firefox(tmp_path) as firefox:

        def get_heading():
            return firefox.find_element("css selector", "[data-views] > :not([hidden]) h2").text

        firefox.navigate((tmp_path / "why.html").as_uri())
        headings = [get_heading()]
        for selector in ("#largest li a", "#rows td a", ".facts a", ".story a", "#detail h2 a"):
            firefox.find_element("css selector", selector).click()
            headings.append(get_heading())
        assert len(set(headings[:4])) == 4 and headings[3].startswith("Sequence")
        for expected in reversed(headings[:-1]):
            firefox.go_back()
            assert get_heading() == expected
        firefox.find_element("css selector", ".handle circle").click()
        assert "leads to" in get_heading()


def test_the_keyboard_reaches_everything(open_page, answers):
    for view in [{}, *list_detail_views(answers)]:
        page = open_page(**view)
        page.set_viewport_size(PHONE)
        stops = page.locator("a:not([tabindex]), summary, input, select, button:enabled")
        for stop in stops.filter(visible=True).element_handles()[:45]:
            page.keyboard.press("Tab")
            assert stop.evaluate("node => node === document.activeElement")
            assert page.evaluate(FOCUS_IS_IN_SIGHT)


def test_nothing_is_out_of_view_on_a_phone(open_page, answers):
    for view in [*({"view": x} for x in VIEWS), *list_detail_views(answers)]:
        open_page(**view).set_viewport_size(PHONE | {"width": 320})
        assert open_page(**view).locator("body *").evaluate_all(COUNT_OUTSIDE) == 0, view


def test_it_is_legible_in_both_themes(open_page):
    page = open_page()
    for scheme in ("light", "dark"):
        min_ratios = [
            ("#verdict", "color", 4.5),
            ("#findings small", "color", 4.5),
            (".box", "color", 4.5),
            (".arrow.raises path", "stroke", 3),
        ]
        check_contrast(page, scheme, ".card", min_ratios)


def test_a_view_prints_alone(open_page, answers, tmp_path):
    if not shutil.which("pdftotext"):
        pytest.skip("reading the PDF needs Poppler")

    def print_pages(**view):
        open_page(**view).pdf(path=tmp_path / "why.pdf", format="A4")
        text = subprocess.check_output(
            ["pdftotext", "-layout", tmp_path / "why.pdf", "-"], text=True
        )
        return [" ".join(x.split()) for x in text.split("\f")[:-1]]

    (event,) = print_pages(**list_detail_views(answers)[1])
    assert "This refund is explained by" in event and "Main findings" not in event
    summary = " ".join(print_pages())
    graph = summary.split("all its links.")[1].split("Kinds of event")[0]
    assert set(graph.split()) == {"deploy", "error", "refund"}
    assert "Preventing “deploy”" in summary and "Next-kind accuracy" in summary


def test_a_few_answers_open_as_cards(open_page, answers):
    row = list_detail_views(answers)[1]["id"]
    few = answers[answers.to_frame().filter(row=row)["target"][:1].to_numpy()]
    page = open_page(few._report.render_html())
    assert page.locator("article").count() == 1
    page.click("article >> text=an incident of")
    assert get_column(page, "Kind")[0] == "deploy"
