"""Names the keys of nested JSON with dots, and finds the records inside lists."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

MAX_COLUMNS = 2000  # Keys that are data, such as ids, would make a column for each record.

KeyPath = tuple[str, ...]  # The keys that lead to a value, each of which may hold dots.
Record = dict[str, Any]


def is_record_list(value: Any) -> bool:
    """Whether `value` is a list of objects, judged by its first element."""
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def convert_key_values(record: Record) -> Record:
    """Turns OpenTelemetry's `attributes: [{key, value: {stringValue}}]` into a plain object."""
    pairs = record.get("attributes", [])
    if is_record_list(pairs) and all(isinstance(x, dict) and "key" in x for x in pairs):
        values = [pair.get("value") for pair in pairs]
        values = [next(iter(x.values()), None) if isinstance(x, dict) else x for x in values]
        record["attributes"] = {str(x["key"]): y for x, y in zip(pairs, values, strict=True)}
    return record


def find_paths(records: Sequence[Record]) -> dict[str, list[KeyPath]]:
    """Each dotted name, with the paths that spell it: `log.level` may be flat or nested."""
    paths: dict[str, list[KeyPath]] = {}
    pending: list[tuple[KeyPath, Sequence[Record]]] = [((), records)]
    for parent, objects in pending:
        children: dict[str, list[Record]] = {}
        for key, value in itertools.chain.from_iterable(map(dict.items, objects)):
            if key not in children and (not parent or len(paths) < MAX_COLUMNS):
                children[key] = []
                paths.setdefault(".".join((*parent, key)), []).append((*parent, key))
            if isinstance(value, dict) and key in children:
                children[key].append(value)
        pending += [((*parent, key), values) for key, values in children.items() if values]
    return paths


def get_values(records: Sequence[Any], paths: Iterable[KeyPath]) -> list[Any]:
    """Each record's value at the first of `paths` that has one."""
    found = [None] * len(records)
    for path in paths:
        values = records
        for key in path:
            values = [x.get(key) if isinstance(x, dict) else None for x in values]
        found = [y if x is None else x for x, y in zip(found, values, strict=True)]
    return found


def expand_lists(documents: Iterable[Record], lists: Sequence[KeyPath]) -> Iterator[Record]:
    """Yields the objects inside nested `lists`, each with its ancestors' keys under its own."""
    for document in documents:
        if not lists:
            yield document
            continue
        (children,) = get_values([document], lists[:1])
        inherited = {key: value for key, value in document.items() if key != lists[0][0]}
        objects = (x for x in children if isinstance(x, dict)) if is_record_list(children) else ()
        yield from expand_lists((inherited | child for child in objects), lists[1:])
