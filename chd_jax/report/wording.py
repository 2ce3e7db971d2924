"""Numbers and scores in words, the same in the terminal, the plots and the page."""

import math
import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from chd_jax.report.about import About

SECONDS_IN = {"ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86_400, "y": 365.25 * 86_400}

_MARKS_NAMED = 3
_MARK_WIDTH = 120  # Enough for a message template.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\ud800-\udfff]")


def format_count(number: int, noun: str) -> str:
    """`1 target`, `1,200 targets`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_percent(share: float) -> str:
    """Whole percents, but never `0%` for something that occurs, or `100%` for most."""
    return "<1%" if 0 < share <= 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def format_number(value: float) -> str:
    """Three significant digits, with an exponent only at the extremes."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def format_roughly(value: float) -> str:
    """Two significant digits, which is all that a model's estimate is good for."""
    return format_number(float(f"{value:.2g}"))


def time_unit(span: float, dated: bool) -> tuple[str, float]:
    """The name and length of the unit that suits `span`. Undated times keep their own."""
    if not dated:
        return "", 1.0
    fitting = [name for name, seconds in SECONDS_IN.items() if seconds <= abs(span)]
    name = fitting[-1] if fitting else "ms"
    return name, SECONDS_IN[name]


def format_span(span: float, dated: bool) -> str:
    """`1.5 h` for 5400 seconds."""
    if span == 0:
        return "0"
    name, length = time_unit(span, dated)
    return f"{format_number(span / length)} {name}".strip()


def round_span_up(span: float, dated: bool) -> float:
    """Returns the shortest span from `span` up that `format_span` shows without rounding."""
    if span <= 0:
        return 0.0
    unit = time_unit(span, dated)[1]
    step = unit * min(10.0 ** (math.floor(math.log10(span / unit)) - 2), 1)
    return math.ceil(span / step - 1e-3) * step  # The margin absorbs the error of float32.


def format_lag(lag: float, dated: bool) -> str:
    """A signed span: `-2 d` before the cut, `+5 min` after it."""
    return ("+" if lag > 0 else "") + format_span(lag, dated)


def format_times(window: pl.DataFrame) -> list[str]:
    """The times as given, but floats only to the digits that tell the events apart."""
    times = window["time"]
    if not times.dtype.is_float():
        return [str(time) for time in times]
    gaps = np.diff(window["lag"].to_numpy())
    decimals = 1 - math.floor(math.log10(gaps[gaps > 0].min(initial=0.1)))
    return [np.format_float_positional(time, decimals, trim="-") for time in times]


def escape_controls(text: object) -> str:
    """A user's text on one line, with control characters spelled out."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(text))


def measure_width(line: str) -> int:
    """How many columns a line takes."""
    if line.isascii():
        return len(line)
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in line)


def truncate_text(text: object, width: int) -> str:
    """Printable text in about `width` columns. Both ends stay, as names often share a prefix."""
    line = escape_controls(text)
    columns = measure_width(line)
    if columns <= width:
        return line
    end = (width - 1) * len(line) // columns // 2
    return f"{line[:end]}…{line[-end:]}"


def wrap_paragraphs(paragraphs: Iterable[str], width: int) -> list[str]:
    """Printable lines, with each paragraph starting a new one."""
    return [line for text in paragraphs for line in textwrap.wrap(escape_controls(text), width)]


def join_paragraphs(blocks: Iterable[Iterable[str]]) -> str:
    """Text for a terminal: each block's lines, with control characters spelled out."""
    texts = ("\n".join(map(escape_controls, filter(None, lines))) for lines in blocks)
    return "\n\n".join(filter(None, texts))


def format_window_heading(window: pl.DataFrame) -> str:
    """Which window this is."""
    return f"Sequence {truncate_text(window['sequence'][0], 60)}, window {window['window'][0]}"


def list_marks(marks: Iterable[object]) -> str:
    """`“a” ×2, “b” and “c”`, in the order given. Past a few marks, the rest are only counted."""
    counts = list(Counter(marks).items())
    names = [
        quote_text(mark) + (f" ×{times:,}" if times > 1 else "")
        for mark, times in counts[:_MARKS_NAMED]
    ]
    if rest := sum(times for _, times in counts[_MARKS_NAMED:]):
        names.append(f"{rest:,} more")
    return enumerate_words(names)


def enumerate_words(words: Sequence[str]) -> str:
    """`a, b and c`."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def describe_window(window: pl.DataFrame, about: About) -> str:
    """Which events a window's prediction rests on, and what its scores mean, in plain words."""
    events = window.to_dicts()
    scores = events[0]
    targets = [event for event in events if event["role"] == "target"]
    subject = quote_text(targets[0]["mark"]) if len(targets) == 1 else f"the {len(targets)} targets"
    if scores["status"] == "uninformative":
        if (scores["information"] or 0) < 0:
            return (
                f"The history does not help to predict {subject}, so there is nothing to explain."
            )
        return f"The history says too little about {subject}, so there is nothing to explain."

    distilled = [event for event in events if event["role"] == "distilled"]
    distilled.sort(key=lambda event: -(event["importance"] or 0))
    history = format_count(len(events) - len(targets), "history event")
    parts = [
        f"The prediction of {subject} rests on {len(distilled):,} of {history}: "
        f"{list_marks(event['mark'] for event in distilled)}.",
        (_describe_perplexities if about.criterion == "paper" else _describe_shares)(scores),
        _describe_reliance(targets, _choose_pronoun(scores)),
    ]
    return " ".join(filter(None, parts))


def quote_text(mark: object) -> str:
    """A user's text in quotes, and short enough for a sentence."""
    return f"“{truncate_text(mark, _MARK_WIDTH)}”"


def _choose_pronoun(scores: Mapping[str, Any]) -> str:
    return "it" if scores["size"] == 1 else "them"


def _describe_shares(scores: Mapping[str, Any]) -> str:
    """A part can predict better than the whole history, or worse than no history."""
    they, keep = ("it", "keeps") if scores["size"] == 1 else ("they", "keep")
    kept, lost = scores["kept_share"], scores["lost_share"]
    without = f"{_describe_share(lost)} is lost"
    if lost is not None and lost > 1.005:
        without = "the prediction is worse than with no history at all"
    return (
        f"Alone, {they} {keep} {_describe_share(kept)} of what the history says; "
        f"without {_choose_pronoun(scores)}, {without}."
    )


def _describe_share(share: float | None) -> str:
    if share is None:
        return "an unknown share"
    return "all" if share >= 0.995 else "none" if share <= 0 else format_percent(share)


def _describe_reliance(targets: list[dict[str, Any]], them: str) -> str:
    """Names the target, but not its factor, which a far-fetched deletion can take to millions."""
    target = max(targets, key=lambda event: event["reliance"] or 0)
    if len(targets) == 1 or not (target["reliance"] or 0) > 0:
        return ""
    return f"The target that relies on {them} most is {quote_text(target['mark'])}."


def _describe_perplexities(scores: Mapping[str, Any]) -> str:
    return (
        f"Given only {_choose_pronoun(scores)}, the perplexity is "
        f"{_format_perplexity_ratio(scores, 'score_distilled')}; "
        f"without {_choose_pronoun(scores)}, it is "
        f"{_format_perplexity_ratio(scores, 'score_left')}."
    )


def _format_perplexity_ratio(scores: Mapping[str, Any], subset: str) -> str:
    if scores[subset] is None or scores["score_all"] is None:
        return "infinite"
    log_ratio = scores[subset] - scores["score_all"]
    ratio = "over a million" if log_ratio > math.log(1e6) else format_number(math.exp(log_ratio))
    return f"{ratio} times the whole history's"
