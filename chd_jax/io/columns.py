"""Finds which columns hold the sequence, the time and the mark."""

import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from chd_jax.errors import InputError
from chd_jax.io.cells import format_names, is_missing, is_number, quote_value, warn

_CUSTOMARY = {
    "sequence": """sequence sequence_id seq seq_id seq_idx case case_id case:concept:name trace
        trace_id session session_id user user_id patient patient_id customer_id account_id
        device_id entity entity_id cascade cascade_id""",
    "time": """time times t timestamp timestamps ts time:timestamp date datetime event_time
        event_date event_timestamp created_at occurred_at start_time end_time start_timestamp
        complete_timestamp time_since_start arrival_times""",
    "mark": """mark marks event event_type event_name type type_event activity activity_name
        concept:name action category kind label""",
}
ROLES = tuple(_CUSTOMARY)
# Customary names that are as often those of a mere property of the event.
_VAGUE = re.compile(
    "(user|patient|customer|account|device|entity)(id)?|createdat|(event)?date"
    "|label|type|category|kind"
)
_DATE_OR_CLOCK = re.compile(r"\d\d?:\d\d|\d+([-/.])(\d\d?|[A-Za-z]{3})\1\d\d")
_ID = re.compile(r"(id|no|nr|number|key|order|ticket|invoice)$", re.IGNORECASE)
_TIME = re.compile(r"([_ ][Aa]t|[a-z]At|(?i:hour|stamp))$")
_MOST_RIVALS = 100
Choice = tuple[int, ...]  # The positions of a role's columns: one, several to join, or none.
Peek = Callable[[int], Iterable[object]]  # Gives the first values of the column at a position.


def normalize_name(name: str) -> str:
    """A name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


class Columns(NamedTuple):
    """What is known about a log's columns, by role. An empty name says that there is none."""

    named: Mapping[str, str]  # What the user asked for, which must exist.
    preferred: Sequence[tuple[str, str]]  # Tried in turn, before the customary names.
    extras: Mapping[str, str]  # Further columns, each with the flag that demands it, or "".
    hints: Mapping[str, Any]  # The other options of `read_events` that a file's reader needs.
    given_hints: Collection[str]  # Those that the user set now, which must apply.

    def with_preferences(self, **names: str) -> "Columns":
        """These columns, with `names` for the roles that no preferred one fits."""
        return self._replace(preferred=[*self.preferred, *names.items()])

    def find_candidates(self, header: Sequence[str]) -> dict[str, list[Choice]]:
        """The choices in `header` that fit each role."""
        found = {role: _list_choices(role, name, header) for role, name in self.named.items()}
        for role, name in self.preferred:
            if fits := _filter_taken(_list_choices(role, name, header), found):
                found.setdefault(role, fits)
        for role in ROLES:
            known = set(map(normalize_name, _CUSTOMARY[role].split()))
            customary = [(i,) for i, name in enumerate(header) if normalize_name(name) in known]
            found.setdefault(role, _filter_taken(customary, found))
        return found

    def find_roles(self, header: Sequence[str], peek: Peek) -> dict[str, Choice]:
        """The one choice for each role, less the roles for which no column is recognised."""
        found, problems = self.find_candidates(header), []
        located = {role: fits[0] for role, fits in found.items() if fits}
        unused = find_unused_columns(header, located)[:_MOST_RIVALS]
        sample = functools.cache(lambda i: ["" if is_missing(x) else str(x) for x in peek(i)])
        for role, fits in found.items():
            names = [format_choice(choice, header) for choice in fits]
            if (
                len(fits) == 1
                and _VAGUE.fullmatch(normalize_name(names[0]))
                and self.is_guess(role, *names)
            ):
                own = sample(fits[0][0])
                ids = sample(*located["sequence"]) if located.get("sequence") else []
                names += [
                    header[i] for i in unused if _is_rival(role, own, header[i], sample(i), ids)
                ]
            if len(names) > 1:
                remedy = f"choose with --{role}=NAME" if len(set(names)) > 1 else "rename one"
                remedy += ", or join a date and an hour with --time=NAME+NAME" * (role == "time")
                problems.append(
                    f"Several columns fit the {role} ({format_names(names)}): {remedy}."
                )
            elif not fits and role in self.named:
                problems.append(
                    f"There is no column {quote_value(self.named[role])}: correct --{role}."
                )
            elif role == "time" and not any(fits):
                problems.append("A log needs times: name their column with --time=NAME.")
        if problems:
            raise InputError(f"{' '.join(problems)} The columns: {format_names(header)}.")
        return located

    def find_extras(self, header: Sequence[str]) -> dict[str, int]:
        """The position of each further column that the log has."""
        found = {name: _match_name(name, header) for name in self.extras}
        for name, fits in found.items():
            if len(fits) > 1:
                raise InputError(f"Several columns are called {quote_value(name)}: rename one.")
            if not fits and (flag := self.extras[name]):
                problem = f"There is no column {quote_value(name)}, which --{flag} names"
                problem += " here or in the run."
                raise InputError(
                    f"{problem} Add it, or correct that. The columns: {format_names(header)}."
                )
        return {name: fits[0] for name, fits in found.items() if fits}

    def is_guess(self, role: str, name: str) -> bool:
        """Whether the column `name` has its role by custom alone, and so may be questioned."""
        chosen = (role, normalize_name(name)) in [
            (one, normalize_name(other)) for one, other in self.preferred
        ]
        return role not in self.named and not chosen

    def report_doubt(self, role: str, name: str, doubt: str) -> None:
        """Stops at a doubt about a column's values, or only warns if the column was chosen."""
        if self.is_guess(role, name) and name != role:
            raise InputError(
                f"{doubt} If they are right as they are, pass --{role}={quote_value(name)}."
            )
        warn(doubt)


def format_choice(choice: Choice, header: Sequence[str]) -> str:
    """A choice as a flag spells it."""
    return "+".join(header[i] for i in choice)


def find_unused_columns(header: Sequence[str], located: Mapping[str, Choice]) -> list[int]:
    """The columns that have a name and no role."""
    return [i for i, name in enumerate(header) if name and i not in sum(located.values(), ())]


def _list_choices(role: str, name: str, header: Sequence[str]) -> list[Choice]:
    parts = [name] if role == "sequence" or _match_name(name, header) else name.split("+")
    return list(itertools.product(*(_match_name(part, header) for part in parts))) if name else [()]


def _match_name(name: str, header: Sequence[str]) -> list[int]:
    """The columns called `name`: exactly or, failing that, in any letter case."""
    exact = [i for i, other in enumerate(header) if other.strip() == name.strip()]
    folded = name.strip().casefold()
    return exact or [i for i, other in enumerate(header) if other.strip().casefold() == folded]


def _filter_taken(choices: Sequence[Choice], found: Mapping[str, list[Choice]]) -> list[Choice]:
    return [choice for choice in choices if not choice or [choice] not in found.values()]


def can_be_time(text: str) -> bool:
    """Whether `text` is a number, or has a date or a time of day in it."""
    return bool((text and is_number(text)) or _DATE_OR_CLOCK.search(text))


def _is_rival(
    role: str, own: Sequence[str], name: str, values: Sequence[str], sequence_ids: Sequence[str]
) -> bool:
    """Whether a column is of the role's kind, and tells more events apart than its `own` does."""
    distinct, least = set(values), len(set(own))
    if role == "mark":  # Events are told apart within their sequences, too.
        own_changes, changes = (
            len(set(zip(sequence_ids, column, strict=False))) - len(set(sequence_ids))
            for column in (own, values)
        )
        least *= changes <= 2 * own_changes
    if "" in distinct or len(distinct) < max(least + (role != "time"), 2):
        return False
    if role == "time":
        return bool(_TIME.search(name)) or all(map(_DATE_OR_CLOCK.search, distinct))
    if role == "sequence":  # An event's own id does not repeat.
        return bool(_ID.search(name)) and 3 * len(distinct) <= 2 * len(values)
    return len(distinct) <= max(10, len(values) // 4) and not any(map(can_be_time, distinct))
