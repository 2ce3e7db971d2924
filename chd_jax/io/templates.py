"""Turns free-text messages into marks: the templates that remain without their parameters."""

import collections
import re
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from chd_jax.errors import InputError

NUMBER, WILDCARD = "<n>", "<*>"  # For a word with a digit, and for any one word.
MAX_TEMPLATES = 10_000
_MAX_CHARACTERS, _MAX_WORDS = 2000, 40  # The part of a message that decides its template.
_MAX_ALTERNATIVES = 12  # Up to this many words in one position are constants, as in opened/closed.
_FIRST_SAMPLE_SIZE = 2000
_MAX_OPEN_CLUSTERS = 200  # Bounds the comparisons that Drain makes for a message.

_ACCESS_LINE = r'^.*?"([A-Z]{3,7}) ([^\s?"]*)\S* HTTP/[\d.]+" (\d{3})\b.*'
_STATUS = (
    r'(?i:(?:status|code)\W{1,3}|HTTP/[\d.]+"? |\b(?:get|post|put|patch|delete) /\S* )'
    r"(\d{1,3})(?:[^\w.]|\.?$)"
)
_JAVA_CLASS = r"(?:\[[\w-]+\] +([A-Z]+ +)?)?(?:[a-z][a-z0-9]*\.){2,}([A-Z])"
_WORD_WITH_DIGIT = r"[A-Za-z0-9_.~+-]*[0-9][A-Za-z0-9_.~+-]*"
_LEVEL = (
    "(?:TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|SEVERE|CRITICAL|FATAL)"
    r"\b|(?:level|lvl)=\w+"
)
_BRACKETS = r"\[(?:[^\[\]]|\[[^\[\]]*\])*\]"
# What a logger puts before the message: levels, threads, process ids and component names.
_HEADER = (
    rf"^((?:\s*(?:[-|:,\]]|{_LEVEL}|{_BRACKETS}|{NUMBER}|[\w.$/]+(?: [-|] |\|)))*"
    rf"(?:\s*[\w.$/()-]+(?:\[{NUMBER}\])?:(?:\s|$))?)\s*(.*)"
)
_USER_NAME = re.compile(r"\S [uU]ser \S+ |\S* for \S+ from$|\S* \S* \W*r?user(name)?=")

Words = tuple[str, ...]


def mine_templates(messages: pl.Series, known: Sequence[str]) -> tuple[pl.Series, list[str]]:
    """Finds the template of each message.

    Args:
      messages: text. Only the first line of each is read.
      known: templates from another log, which take precedence over new ones.

    Returns:
      Each message's template, and the `known` templates followed by the new ones.
    """
    masked = _mask_numbers(messages)
    distinct = _split_headers(masked.value_counts(name="count").sort("masked"))
    matched = _match_templates(distinct["text"], known)
    unknown = distinct.filter(matched.is_null())
    unknown = unknown.group_by("text").agg(pl.col("header", "body").min(), pl.sum("count"))
    unknown = unknown.sort("count", "text", descending=True)

    # Templates are mined from a sample, which grows by the messages that they fail to match.
    templates: list[str] = []
    sample, unmatched, found = unknown.clear(), unknown, unknown["text"].clear()
    while len(unmatched):
        sample_size = _FIRST_SAMPLE_SIZE + len(sample)
        sample = pl.concat([sample, unmatched.gather_every(-(-len(unmatched) // sample_size))])
        templates = _mine_sample(sample)
        if len(templates) > MAX_TEMPLATES:
            raise InputError(
                f"The messages have over {MAX_TEMPLATES:,} templates, which is the limit. "
                "Filter out the lines that hold free text."
            )
        found = _match_templates(unknown["text"], templates)
        unmatched = unknown.filter(found.is_null())
    if len(unknown):
        matched = matched.fill_null(
            distinct["text"].replace_strict(unknown["text"], found, default=None)
        )
    used = set(found.unique())
    marks = masked.replace_strict(distinct["masked"], matched).alias(messages.name)
    return marks, [*known, *(template for template in templates if template in used)]


def _mask_numbers(messages: pl.Series) -> pl.Series:
    """Replaces words with digits. A status code is an outcome, so it moves before a tab."""
    line = pl.first().fill_null("").str.head(_MAX_CHARACTERS).str.replace(r"\n(?s:.*)", "")
    line = line.str.replace(_ACCESS_LINE, "$1 $2 status=$3")
    masked = (
        pl.first()
        .str.replace_all(_JAVA_CLASS, "${1}${2}")
        .str.replace_all(_WORD_WITH_DIGIT, NUMBER)
        .str.replace_all(rf"{NUMBER}(?:[\s:/,]+{NUMBER})+", NUMBER)
    )
    status = pl.first().str.extract(_STATUS).fill_null("")
    frame = messages.cast(pl.String).to_frame().lazy().select(line)
    return frame.select(masked=status + "\t" + masked).collect(engine="streaming").to_series()


def _split_headers(distinct: pl.DataFrame) -> pl.DataFrame:
    """Adds `header` (level, component and status), `body`, and their concatenation `text`."""
    parts = pl.col("masked").str.splitn("\t", 2)
    groups = pl.col("line").str.extract_groups(_HEADER)
    names = (
        pl.col("header")
        .str.replace_all(rf"\[[^\[\]]*(?:\s|{NUMBER}|\[[^\[\]]*\])[^\[\]]*\]|{NUMBER}", " ")
        .str.extract_all(r"\w[\w.$/()=-]*")
        .list.join(" ")
    )
    header = (names + " " + pl.col("status")).str.strip_chars()
    body = pl.col("body").str.extract_all(r"\S+").list.head(_MAX_WORDS).list.join(" ")
    text = (pl.col("header") + pl.col("body")).str.strip_suffix(": ").replace("", "(empty)")
    return (
        distinct.lazy()
        .with_columns(status=parts.struct[0], line=parts.struct[1])
        .with_columns(groups=groups)
        .with_columns(header=pl.col("groups").struct[0], body=pl.col("groups").struct[1])
        .select("masked", "count", header=header, body=body)
        .with_columns(header=pl.col("header").str.replace("(.)$", "${1}: "))
        .with_columns(text=text)
        .collect(engine="streaming")
    )


def _mine_sample(sample: pl.DataFrame) -> list[str]:
    """Templates that match all of `sample`, those with the fewest wildcards first."""
    from drain3.drain import Drain

    miners: dict[str, Drain] = collections.defaultdict(
        lambda: Drain(depth=3, max_clusters=_MAX_OPEN_CLUSTERS)
    )
    clusters: dict[tuple[str, int, int], dict[Words, int]] = collections.defaultdict(dict)
    for text, header, body, count in sample.select("text", "header", "body", "count").rows():
        words, (cluster, _) = tuple(text.split(" ")), miners[header].add_log_message(body)
        clusters[header, cluster.cluster_id, len(words)][words] = count
    templates = {" ".join(x) for counts in clusters.values() for x in _split_cluster(counts)}
    return sorted(templates, key=lambda template: (template.count(WILDCARD), template))


def _split_cluster(counts: Mapping[Words, int]) -> Iterator[Words]:
    """Splits a cluster of messages at each position whose words are not a parameter's values.

    Drain makes a wildcard of any word that varies, which would merge "opened" with "closed".
    A parameter has many values, or mostly values that occur once, or is a user's name.
    """
    first = next(iter(counts))
    values: list[collections.Counter[str]] = [collections.Counter() for _ in first]
    for words, count in counts.items():
        for counter, word in zip(values, words, strict=True):
            counter[word] += count

    def is_parameter(index: int) -> bool:
        singleton_count = sum(count == 1 for count in values[index].values())
        context = " ".join(("", "", *first, "")[index : index + 4])
        return (
            len(values[index]) > _MAX_ALTERNATIVES
            or singleton_count > max(2, values[index].total() / 2)
            or bool(_USER_NAME.search(context))
        )

    varying = [index for index, counter in enumerate(values) if len(counter) > 1]
    if not (constants := [index for index in varying if not is_parameter(index)]):
        yield tuple(
            _get_key(list(counter)) + WILDCARD if len(counter) > 1 else word
            for word, counter in zip(first, values, strict=True)
        )
        return
    index = min(constants, key=lambda index: len(values[index]))
    for value in values[index]:
        yield from _split_cluster({x: count for x, count in counts.items() if x[index] == value})


def _get_key(words: list[str]) -> str:
    """The `key=` that all of `words` start with, or ""."""
    key = "".join(words[0].partition("=")[:2])
    return key if key.endswith("=") and all(word.startswith(key) for word in words) else ""


def _match_templates(texts: pl.Series, templates: Sequence[str]) -> pl.Series:
    """Each text's template: one that equals it, or else the first whose wildcards fit, or null."""
    frame = texts.to_frame("text").with_row_index()
    is_exact = texts.is_in(pl.Series(templates, dtype=pl.String).implode())
    matched = texts.set(~is_exact, None)
    length = pl.col("text").str.count_matches(" ")
    pending = frame.filter(~is_exact).with_columns(length=length).partition_by("length")
    by_length = {part["length"][0]: part for part in pending}
    parts = []
    for template in templates:
        if WILDCARD in template and (part := by_length.get(template.count(" "))) is not None:
            pattern = "[^ ]*".join(map(pl.escape_regex, template.split(WILDCARD)))
            fits = part["text"].str.contains(f"^{pattern}$")
            parts.append(part.filter(fits).select("index", template=pl.lit(template)))
            by_length[template.count(" ")] = part.filter(~fits)
    return matched.scatter(*pl.concat(parts)) if parts else matched
