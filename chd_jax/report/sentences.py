"""The answers of `why` and the links between marks, as sentences that need no glossary."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from chd_jax.data.encoding import POOLED_MARK, UNKNOWN_MARK
from chd_jax.report import wording
from chd_jax.report.about import About
from chd_jax.report.cases import Case, Event, Schedule

_NOTHING_ADDED = "Nothing earlier added much."
_UNLISTED_EVENTS = "many earlier events, too many to list"
_GROUPS_NAMED = 3
_ATTRIBUTES_NAMED = 4
_VALUE_WIDTH = 30
_MAX_TIMER_SPREAD = 1.2  # Of a repeat's 90th percentile of delay over its 10th.
_VAST = 1e6  # Larger factors say only that the model thinks the event all but impossible without.
# Such a mark reads as a noun. Any other is quoted, so that it is not taken for our own words.
_NOUN = re.compile(r"[a-z]{3,20}( [a-z]{3,20})?(?<!ed)")
_BINS = {
    r"^< (-?[\d.]+)$": r"under \1",
    r"^\[(-?[\d.]+), (-?[\d.]+)\)$": r"\1 to \2",
    r"^>= (-?[\d.]+)$": r"\1 or more",
}
_SCOPES = {
    "across": "in a neighbouring sequence ",
    "both": "in the same or a neighbouring sequence ",
}
_TAKES_AN = re.compile(r"“?(?!us[eau]|uni|eu|one)[aeiou]", re.IGNORECASE)


def describe_answer(case: Case, about: About) -> list[str]:
    """Why an event happened, or why a mark is likely or unlikely at a moment.

    A ratio of two rates is given as a probability: that a replay would keep the event.
    """
    noun = _get_event_noun(case.target, about)
    if case.rate is None:
        return [f"The model was not trained on {_to_plural(noun)}, so it has no answer."]
    if case.is_moment:
        parts = _describe_moment(case, case.rate, noun, about)
    elif case.listed or case.status == "diffuse":
        parts = _describe_reasons(case, noun, about)
    elif case.status == "simultaneous" and case.partner_mark is not None:
        partner = _add_article(_to_noun(format_label(case.partner_mark, about)))
        parts = [
            f"This {noun} came at the same time as {partner}.",
            "The two come together far more often than by chance, and the clock cannot order them.",
        ]
        parts += [_describe_schedule(case.schedule, "It was")] if case.schedule else []
    elif case.schedule:
        parts = [_describe_schedule(case.schedule, f"This {noun} was"), _NOTHING_ADDED]
    elif not case.recent:  # The model learns nothing of how soon a sequence begins.
        parts = [f"Nothing came before this {noun} in its sequence."]
    elif case.status == "activity":
        parts = [f"This {noun} came at a time when they are common anyway.", _NOTHING_ADDED]
    else:
        parts = [f"Nothing earlier made this {noun} much more or less likely."]
    if case.root:
        parts.append(f"The chain of causes began with {_describe_events([case.root], about)}.")
    return parts


def _describe_reasons(case: Case, noun: str, about: About) -> list[str]:
    events = _describe_events(case.listed, about) or _UNLISTED_EVENTS
    is_one = len(case.listed) == 1
    if case.held_back_share is not None:
        share = format_probability(case.held_back_share)
        return [
            f"This {noun} came in spite of {events}.",
            f"{'That holds' if is_one else 'Together they hold'} back {share} of such events.",
        ]
    chance = format_probability(case.survival_probability or 0)
    return [
        f"This {noun} is explained by {events}.",
        f"Without {'it' if is_one else 'them'}, the chance that it would still have come is "
        f"{chance}.",
    ]


def _describe_moment(case: Case, rate: float, noun: str, about: About) -> list[str]:
    subject = f"At this moment, {_add_article(noun)} is"
    if case.schedule:
        return [_describe_schedule(case.schedule, subject)]
    expectation = f"{subject} expected every {format_span(1 / rate, about)}."
    events = _describe_events(case.listed, about) or _UNLISTED_EVENTS
    if case.held_back_share is not None:
        share = format_probability(case.held_back_share)
        return [expectation, f"{share} of them are held back by {events}."]
    if case.survival_probability is not None:
        share = format_probability(1 - case.survival_probability)
        return [expectation, f"{share} of that is due to {events}."]
    if case.status == "activity":
        return [expectation, "It is a busy time, and nothing earlier changes that much."]
    return [expectation, "Nothing earlier makes it much more or less likely."]


def _describe_schedule(schedule: Schedule, subject: str) -> str:
    hours = f"{schedule.hour:02}:00 and {schedule.hour + 1:02}:00"
    return (
        f"{subject} due at this time of day: {schedule.hour_count:,} of the log's "
        f"{schedule.mark_count:,} come between {hours}."
    )


def format_probability(probability: float) -> str:
    """`3%`, and never `0%` or `100%`, since a model's estimate is not certain."""
    return wording.format_percent(min(max(probability, 0.001), 0.999))


def format_case_heading(case: Case) -> str:
    """Which event or moment an answer is about."""
    row = "" if case.is_moment else f", row {case.target.row}"
    time = wording.escape_controls(format_time(case.target.time))
    return f"Sequence {wording.truncate_text(case.sequence, 60)}{row}, at {time}"


def describe_finding(link: Mapping[str, Any], about: About) -> tuple[str, str]:
    """A row of the drivers table as a sentence to check by counting, and a second on its size."""
    link = {**link, **(link.get("_median_counts") or {})}
    cause, effect = (_to_noun(format_label(link[role], about)) for role in ("cause", "effect"))
    subject = _add_article(cause) + (
        f" ({wording.escape_controls(link['when'])})" if link.get("when") else ""
    )
    is_repeat = link["cause"] == link["effect"]
    object_, window = f"another {effect}" if is_repeat else _add_article(effect), link["delay_high"]
    within = f"within {wording.format_span(window, about.dated)}" + " time units" * (
        not about.dated
    )
    within = _SCOPES.get(link.get("scope") or "", "") + within
    total, share = link["cause_count"], wording.format_percent(link["share"])
    count = f"{wording.format_count(round(link['with_cause'] * total), 'time')} out of {total:,}"
    details = []
    if link["without_cause"] is not None:
        with_cause, without = map(
            wording.format_percent, (link["with_cause"], link["without_cause"])
        )
        details.append(
            f"That is {with_cause}, against {without} at comparable moments without one."
        )
    if link["direction"] == "lowers":
        details.append(
            f"It holds back {share} of the {_to_plural(effect)} that would otherwise come."
        )
        claim = f"{subject} makes {object_} less likely: one follows {within}, {count}."
        claim = _to_sentence_case(claim)
        return claim, " ".join(details)
    delay = format_span(link["delay"], about)
    claim = f"{object_} follows {subject} {within}, {count}, typically {delay} later."
    claim = _to_sentence_case(claim)
    if (
        is_repeat
        and link.get("scope") in (None, "within")
        and window < _MAX_TIMER_SPREAD * link["delay_low"]
    ):
        claim = f"{_to_sentence_case(subject)} is a timer with a period of {delay}: "
        claim += f"another follows {within}, {count}."
    details.append(f"It accounts for {share} of {_to_plural(effect)}.")
    if partner := link.get("together_with"):
        details.append(
            f"It acts only together with {_add_article(_to_noun(format_label(partner, about)))}."
        )
    return claim, " ".join(details)


def describe_simultaneous_pair(first: str, second: str, count: int, about: About) -> str:
    """Says that two marks share `count` ticks, which is far beyond chance."""
    one, other = (_add_article(_to_noun(format_label(mark, about))) for mark in (first, second))
    return (
        f"{_to_sentence_case(one)} and {other} come together, at the same time, "
        f"{wording.format_count(count, 'time')}. The clock cannot order them."
    )


def format_label(mark: object, about: About) -> str:
    """A mark's name. One without letters, such as a code or a bin, follows its column's."""
    return _format_mark(str(mark), about.mark_column)


def format_event_label(mark: object, model_mark: str, about: About) -> str:
    """The label of an event's `model_mark`, or of its own `mark` if that is pooled or unknown."""
    return format_label(mark if model_mark in (POOLED_MARK, UNKNOWN_MARK) else model_mark, about)


def format_span(length: float, about: About) -> str:
    """`5 min`, or `5.3 time units` in a log without dates."""
    return _format_span_range(length, length, about)


def format_factor(factor: float) -> str:
    """`×40` or `÷3`."""
    size = max(factor, 1 / factor)
    return "×÷"[factor < 1] + ("over a million" if size > _VAST else wording.format_roughly(size))


def format_time(time: object) -> str:
    """A time as given, but a float without its last digits."""
    if isinstance(time, float):
        return np.format_float_positional(time, 4, fractional=abs(time) >= 1, trim="-")
    return str(time)


def format_value(value: object) -> str:
    """A cell of a kept column or an attribute, with every digit that it was given."""
    if isinstance(value, float):
        return f"{value:.15g}"
    return "" if value is None else str(value)


def _describe_events(events: Sequence[Event], about: About) -> str:
    """Repeats of a mark are one group. Past a few groups, the rest are only counted."""
    groups: dict[str, list[Event]] = {}
    for event in events:
        groups.setdefault(_get_event_noun(event, about), []).append(event)
    names = [_describe_group(*group, about) for group in list(groups.items())[:_GROUPS_NAMED]]
    if rest := sum(map(len, list(groups.values())[_GROUPS_NAMED:])):
        names.append(wording.format_count(rest, "other event"))
    return wording.enumerate_words(names)


def _describe_group(noun: str, events: Sequence[Event], about: About) -> str:
    delays = [event.delay for event in events]
    when = (
        f"{_format_span_range(min(delays), max(delays), about)} earlier"
        if max(delays)
        else "just before"
    )
    if sequences := {event.sequence for event in events} - {None}:
        name = (
            f"{len(sequences):,} other sequences"
            if len(sequences) > 1
            else wording.quote_text(*sequences)
        )
        when = f"{'here and ' * any(x.sequence is None for x in events)}in {name}, {when}"
    details = _format_details(events[0], about)
    if len(events) == 1:
        return f"{_add_article(noun)} {f'({details}) ' if details else ''}{when}"
    strongest = f"; the strongest has {details}" if details else ""
    return f"{len(events):,} {_to_plural(noun)} ({when}{strongest})"


def _format_details(event: Event, about: About) -> str:
    """`amount 9,400`: the attributes, and the number that a binned mark stands for."""
    # The table puts "log_" before a name that it uses itself.
    values = {x: event.columns.get(x, event.columns.get(f"log_{x}")) for x in about.attributes}
    if isinstance(event.mark, float):
        values = {about.mark_column or "value": event.mark} | values
    named = [
        f"{wording.truncate_text(name, _VALUE_WIDTH)} {_format_attribute(value)}"
        for name, value in values.items()
        if value is not None
    ]
    return ", ".join(named[:_ATTRIBUTES_NAMED] + ["…"] * (len(named) > _ATTRIBUTES_NAMED))


def _format_attribute(value: object) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return wording.format_number(value)
    return wording.truncate_text(value, _VALUE_WIDTH)


@functools.lru_cache(maxsize=1024)
def _format_mark(text: str, column: str) -> str:
    if any(map(str.isalpha, text)):
        return text
    for pattern, words in _BINS.items():
        text = re.sub(pattern, words, text)
    return f"{column} {text}".lstrip()


def _get_event_noun(event: Event, about: About) -> str:
    return _to_noun(format_event_label(event.mark, event.model_mark, about))


@functools.lru_cache(maxsize=1024)
def _to_noun(name: str) -> str:
    return name if _NOUN.fullmatch(name) else f"{wording.quote_text(name)} event"


def _to_plural(noun: str) -> str:
    return f"{noun}s" if noun.split()[-1] == "event" else f"{noun} events"


@functools.lru_cache(maxsize=1024)
def _add_article(noun: str) -> str:
    return f"{'an' if _TAKES_AN.match(noun) else 'a'} {noun}"


def _to_sentence_case(text: str) -> str:
    return text[0].upper() + text[1:]


def _format_span_range(shortest: float, longest: float, about: About) -> str:
    """`2 to 5 min`, or `40 s to 5 min`, or one span if both read the same."""
    (low, low_unit), (high, unit) = (_split_unit(x, about.dated) for x in (shortest, longest))
    if (low, low_unit) == (high, unit):
        return "1 time unit" if (high, about.dated) == ("1", False) else f"{high} {unit}"
    return f"{low}{'' if low_unit == unit else f' {low_unit}'} to {high} {unit}"


@functools.lru_cache(maxsize=2**14)
def _split_unit(length: float, dated: bool) -> tuple[str, str]:
    name, unit = wording.time_unit(1.005 * length, dated)  # Or 0.999 s would be "1,000 ms".
    return wording.format_roughly(length / unit), name or "time units"
