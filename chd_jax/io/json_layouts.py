"""The columns that well-known tools' JSON has its sequences, times and marks in."""

from collections.abc import Collection

from chd_jax.io.tables import TEMPLATE

# The keys that identify a tool's records, and each role's keys. Of several keys, each record's
# first filled one is read.
_KUBERNETES_TIMES = "firstTimestamp eventTime lastTimestamp metadata.creationTimestamp"
_LAYOUTS = (
    ("__REALTIME_TIMESTAMP", ("_HOSTNAME", "__REALTIME_TIMESTAMP", TEMPLATE)),
    ("involvedObject.name reason", ("involvedObject.name", _KUBERNETES_TIMES, "reason")),
    ("regarding.name reason", ("regarding.name", _KUBERNETES_TIMES, "reason")),
    ("traceId startTimeUnixNano", ("traceId", "startTimeUnixNano", "name")),
    *(
        (
            f"{time_key} body.stringValue",
            ("resource.attributes.service.name", "timeUnixNano observedTimeUnixNano", TEMPLATE),
        )
        for time_key in ("timeUnixNano", "observedTimeUnixNano")
    ),
)


def find_layout(names: Collection[str]) -> dict[str, list[str]]:
    """Returns the keys of each role if `names` are those of a known tool, or else nothing."""
    for signature, roles in _LAYOUTS:
        if all(name in names for name in signature.split()):
            found = ([x for x in keys.split() if x in names or x == TEMPLATE] for keys in roles)
            return {x: y for x, y in zip(("sequence", "time", "mark"), found, strict=True) if y}
    return {}
