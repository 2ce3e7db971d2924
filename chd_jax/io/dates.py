"""Reads dates, in whichever spelling the whole column allows."""

import datetime
import re
from typing import NamedTuple

import polars as pl

from chd_jax.errors import InputError
from chd_jax.io.cells import collect_streaming, find_first_true, make_cell_error, quote_value
from chd_jax.io.years import assign_years, check_no_wraparound

# Each named group is one strptime directive, and stands for it in the format of a date.
_Y, _YY, _M, _D = r"(?P<Y>\d{4})", r"(?P<y>\d\d)", r"(?P<m>\d\d?)", r"(?P<d>\d\d?)"
_YEAR = f"(?:{_Y}|{_YY})"
_MONTH = r"(?P<B>sep(?=t\b)|[a-z]{3,9})t?\.?"
_DAY = _D + "(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?P<A>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*),?\s+)?"
_SEP = r"(?:[-/\s]|[.,年月]\s?)\s*"
_CLOCK = (
    r"(?P<H>\d\d?)[:.]?(?P<M>\d\d)(?:[:.]?(?P<S>\d\d)(?P<f>\.\d+)?)?\s*(?P<p>[ap]m)?"
    r"\s*(?P<utc>UTC|GMT)?(?P<z>Z|[+-]\d\d(?::?\d\d)?)?(?: UTC)?"
)
_THEN_CLOCK = rf"[.日]?(?:(?:[-T_:]|,?\s+(?:at\s)?){_CLOCK})?"
_ZONE_NAME = r" \([^()]*\)$"  # JavaScript writes it after the offset.
# Spellings that have one reading.
_CLEAR = (
    _Y + _SEP + _M + _SEP + _D + _THEN_CLOCK,
    _Y + r"(?P<m>\d\d)(?P<d>\d\d)" + rf"(?:[-T_\s]?{_CLOCK})?",
    _Y + _SEP + _MONTH + _SEP + _D + _THEN_CLOCK,
    _DAY + f"(?:{_SEP})?" + _MONTH + f"(?:{_SEP})?" + _YEAR + _THEN_CLOCK,
    _MONTH + _SEP + _DAY + _SEP + _YEAR + _THEN_CLOCK,
    _MONTH + _SEP + _DAY + r"\s+" + _CLOCK + r"\s+" + _Y,
)
# The three readings of bare numbers, such as 03/04/05.
_ORDERS = (
    _D + _SEP + _M + _SEP + _YEAR + _THEN_CLOCK,
    _M + _SEP + _D + _SEP + _YEAR + _THEN_CLOCK,
    _YY + _SEP + _M + _SEP + _D + _THEN_CLOCK,
)
_WIDTHS = {f"%{field}": r"\d\d?" for field in "ymdHIMS"} | {"%Y": r"\d{4}"}
_DEFAULTS = (("(?!.*%-?[de])", "%d", 1), ("(?!.*%M).*%[HI]", "%M", 0), ("(?!.*%[Yy])", "%Y", 1972))
# Formats that Polars refuses or reads otherwise than Python: those with week or day numbers,
# locale-wide directives or zone names, and those without a month.
_PYTHON_ONLY = r"%[UWVGcxXZj]|^(?!.*%-?[mbBhFD+])"
_COMMA_FRACTION = r"(:\d\d),(\d)"
_DOTTED_MERIDIEM = r"(?i)([ap])\.\s?m\."
_DATE = pl.Datetime("us", "UTC")
_YEAR_100 = datetime.datetime(100, 1, 1, tzinfo=datetime.UTC)


class _Reading(NamedTuple):
    dates: pl.Series  # Null where no format fits.
    order: str
    formats: dict[int, str]  # Each format that was used, by the first row that needed it.


def _infer_format(date: str, order: str = _ORDERS[0]) -> str | None:
    """The strptime format of one date, with `order` deciding among bare numbers."""
    date = re.sub(_DOTTED_MERIDIEM, r"\1m", re.sub(_COMMA_FRACTION, r"\1.\2", date))
    matches = (re.fullmatch(_WEEKDAY + shape, date, re.IGNORECASE) for shape in (*_CLEAR, order))
    if (match := next(filter(None, matches), None)) is None:
        return None
    directives = {"f": "%.f", "H": "%I" if match["p"] else "%H"}
    fields = [name for name, text in match.groupdict().items() if text and name != "utc"]
    for name in sorted(fields, key=match.start, reverse=True):
        start, end = match.span(name)
        date = date[:start] + directives.get(name, f"%{name}") + date[end:]
    # Writers drop a fraction of zero, and `%.f` reads that too.
    return re.sub(r":%S(?!%\.f)", ":%S%.f", date)


def read_dates(text: pl.Series) -> pl.Series:
    """The dates in a column without nulls. Refuses to guess the order of day and month."""
    if text.str.starts_with("0000-00-00").any():  # MySQL's placeholder becomes an impossible date.
        text = text.str.replace("^0000-00-00", "0001-01-01")
    if text[0].endswith(")"):
        text = text.str.replace(rf"([+-]\d{{4}}){_ZONE_NAME}", "${1}")
    readings = [_read_in_order(text, _ORDERS[0])]
    unclear = [x != _infer_format(text[row], _ORDERS[1]) for row, x in readings[0].formats.items()]
    if readings[0].dates.has_nulls() or any(unclear):
        readings += [_read_in_order(text, order) for order in _ORDERS[1:]]
    best, *others = sorted(readings, key=lambda reading: reading.dates.null_count())
    if (row := find_first_true(best.dates.is_null())) is not None:
        like = (
            f"a date like {quote_value(text[0])}"
            if row
            else "a number or a known spelling of a date"
        )
        raise make_cell_error(text, row, f"is not {like}. Correct it, or pass --time_format.")
    for other in (other for other in others if not other.dates.has_nulls()):
        if (row := find_first_true(other.dates != best.dates)) is not None:
            flags = (f"--time_format={_infer_format(text[row], x.order)!r}" for x in (best, other))
            problem = "is ambiguous, and no row settles the order of day and month."
            raise make_cell_error(text, row, f"{problem} Pass {' or '.join(flags)}.")
    row_if = {bool(re.search("%z|UTC|GMT", form)): row for row, form in best.formats.items()}
    if len(row_if) > 1:
        problem = f"has no time zone, but {quote_value(text[row_if[True]])} has."
        raise make_cell_error(text, row_if[False], f"{problem} Give all or none an offset.")
    return best.dates


def read_dates_as(text: pl.Series, time_format: str, sequences: pl.Series | None) -> pl.Series:
    """The dates in a column without nulls, all of which must have the user's format.

    `sequences` has each row's sequence id, which helps to find the years if the format has none.
    """
    try:
        if re.search(_PYTHON_ONLY, time_format):
            dates = _parse_in_python(text, time_format)
        else:
            dates = _parse_dates(*_convert_to_polars_format(text, time_format))
    except (pl.exceptions.PolarsError, re.error) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"--time_format={time_format!r} cannot be used. {reason}") from None
    if (row := find_first_true(dates.is_null())) is not None:
        raise make_cell_error(
            text, row, f"does not fit --time_format={time_format!r}. Correct either."
        )
    if re.search("%-?[mbBj]", time_format) and not re.search("%[YyG]", time_format):
        return assign_years(dates, text, sequences)
    if not re.search("%-?[mbBjhYyGFDcx+]", time_format):
        check_no_wraparound(dates, text, sequences)
    return dates


def convert_format_to_regex(time_format: str) -> str:
    """A regular expression, without capture groups, that finds dates in a strptime format."""
    patterns = _WIDTHS | {"%f": r"\d{1,9}", "%z": r"(?:Z|[+-]\d\d:?\d\d)", " ": " +"}
    patterns |= {"%s": r"\d{9,19}(?:\.\d+)?", "%j": r"\d{1,3}"}

    def convert_directive(match: re.Match[str]) -> str:
        return patterns.get(match[0], r"\w+" if match[0][1:] else pl.escape_regex(match[0]))

    return re.sub("%.|.", convert_directive, time_format)


def _parse_in_python(text: pl.Series, time_format: str) -> pl.Series:
    """Parses each distinct value with `datetime.strptime`, or gives null."""
    if "%Z" in time_format and not text.str.contains(r"(?i)\b(UTC|GMT)\b").all():
        raise InputError("Names of time zones (%Z) are ambiguous. Write offsets, and use %z.")
    lacks_year = not re.search("%[YyGcx]", time_format)
    suffix, format_suffix = (" 1972", " %Y") if lacks_year else ("", "")

    def parse_date(value: str) -> datetime.datetime | None:
        try:
            date = datetime.datetime.strptime(value + suffix, time_format + format_suffix)
        except ValueError:
            return None
        return date.replace(tzinfo=date.tzinfo or datetime.UTC).astimezone(datetime.UTC)

    distinct = text.unique()
    return text.replace_strict(distinct, pl.Series([*map(parse_date, distinct)], dtype=_DATE))


def _convert_to_polars_format(text: pl.Series, time_format: str) -> tuple[pl.Series, str]:
    """Dates and their Python format as Polars needs them: whole, and with a point before `%f`."""
    spelled = re.sub("[.,]%f", "%.f", time_format)
    if match := re.fullmatch(r"(.*%-?\w)([^%]*)%f(.*)", spelled):
        before = re.sub("%-?.|.", lambda x: _WIDTHS.get(x[0], ".+?" if x[0][1:] else "."), match[1])
        text = text.str.replace(f"^({before}).{{{len(match[2])}}}", "${1}.")
        spelled = f"{match[1]}%.f{match[3]}"
    for lacking, field, value in _DEFAULTS:
        if re.search("%-?[mbB]", spelled) and re.match(lacking, spelled):
            text, spelled = text + f" {value}", f"{spelled} {field}"
    return text, spelled


def _parse_dates(text: pl.Series, time_format: str) -> pl.Series:
    value, time_format = pl.first(), time_format.replace("%z", "%#z")  # That also reads Z and +02.
    if "%.f" in time_format and text.str.contains(",", literal=True).any():
        value = value.str.replace(_COMMA_FRACTION, "${1}.${2}")
    if "%p" in time_format:
        value = value.str.replace(_DOTTED_MERIDIEM, "${1}m")
    date = value.str.to_datetime(time_format, time_unit="us", strict=False, cache=False).cast(_DATE)
    dates = collect_streaming(text.to_frame().lazy().select(date)).to_series()
    # %Y would take the 24 of 3/4/24 for the year 24. A placeholder such as 0001 has four digits.
    if "%Y" in time_format and (is_early := dates < _YEAR_100).any():
        dates = dates.set(is_early.fill_null(False) & ~text.str.contains(r"\b000\d\b"), None)
    return dates


def _read_in_order(text: pl.Series, order: str) -> _Reading:
    """Reads each row that is left in the format of the first of them, until that one fails."""
    dates = pl.repeat(None, len(text), dtype=_DATE, eager=True)
    formats: dict[int, str] = {}
    while len(rows := dates.is_null().arg_true()):
        time_format = _infer_format(text[rows[0]], order)
        if time_format is None or _parse_dates(text[rows[:1]], time_format).has_nulls():
            break
        parsed = _parse_dates(text[rows] if formats else text, time_format)
        dates = dates.scatter(rows, parsed) if formats else parsed
        formats[rows[0]] = time_format
    return _Reading(dates, order, formats)
