"""The results of an evaluation or a comparison, for a terminal."""

from collections.abc import Mapping
from typing import Any

from chd_jax.report import evidence, wording
from chd_jax.report.about import SIMULATED
from chd_jax.report.text import WIDTH, format_fit, format_table

_INTERVALS = "± is a 95% interval, with each sequence as one trial."
_TESTS = (
    "Insertion and deletion: the nats a target that are lost with only a method's first events "
    "(lower is better), and without them (higher is better), averaged over 10% to 90% of the "
    "history. Futures: the share of the information about targets sampled from the model that its "
    "subsets keep, and that as many of the latest events keep. An explanation is of the targets "
    "that happened, not of the forecast."
)


def format_results(results: Mapping[str, Any]) -> str:
    """The evidence of fit, and a table of the methods, on the test split or the log in `data`."""
    notes = [SIMULATED] * results["simulated"] + results["notes"]
    rows = [("Method", "Mean size", "ms a window", "Compile, s", "Violations")]
    tests = [("Method", "Insertion", "Deletion", "Futures", "Latest events")]
    for name, method in results["methods"].items():
        rows.append(
            (
                name,
                _format_estimate(method, "mean_size", ".2f"),
                f"{1000 * method['seconds_per_window']:.2f}",
                f"{method['compile_seconds']:.1f}",
                "-" if method["violations"] is None else str(method["violations"]),
            )
        )
        curves, futures = (method.get(key) or {} for key in ("curves", "futures"))
        if curves or futures:
            losses = [
                _format_estimate(curves, f"{x}_mean", "z.3f") for x in ("insertion", "deletion")
            ]
            kept = [_format_estimate(futures, key, "z.0%") for key in ("kept", "latest_kept")]
            tests.append((name, losses[0], losses[1], kept[0], kept[1]))
    log, total = results.get("data"), results["windows"]
    scored = (
        f"{wording.format_count(total, 'window')} of {wording.escape_controls(log)}"
        if log
        else wording.format_count(total, "test window")
    )
    settings = (
        "{uninformative:,} uninformative; history {history}, targets {targets}, "
        "{criterion} criterion."
    ).format_map(results)
    fit = format_fit(results["model"], log or evidence.TEST_SPLIT)
    blocks = ["\n".join(wording.wrap_paragraphs(notes, WIDTH)), fit, f"{scored}, {settings}"]
    tables = [format_table(x, "<>>>>") for x in (rows, tests) if len(x) > 1]
    legend = [_INTERVALS] * any("±" in x for x in tables) + [_TESTS] * (len(tables) > 1)
    return "\n\n".join(
        filter(None, [*blocks, *tables, "\n".join(wording.wrap_paragraphs(legend, WIDTH))])
    )


def format_comparison(found: Mapping[str, Any]) -> str:
    """What `compare` found, in sentences."""
    lines = [
        "Of {windows:,} windows, both runs explain {both:,}, only the first {only_a:,} and only "
        "the second {only_b:,}.".format_map(found)
    ]
    if found["both"]:
        lines += [
            "Where both do, their Jaccard index is "
            f"{_format_estimate(found, 'jaccard', '.2f')}, against "
            f"{found['chance']:.2f} by chance.",
            "The first's subset meets the second's constraints in {a_meets_b:.0%}, and the reverse "
            "holds in {b_meets_a:.0%}.".format_map(found),
        ]
    return "\n".join(wording.wrap_paragraphs(lines, WIDTH))


def _format_estimate(values: Mapping[str, Any], key: str, spec: str) -> str:
    value, interval = values.get(key), values.get(f"{key}_interval")
    if value is None:
        return "-"
    return f"{value:{spec}}" + (f" ± {interval[1] - value:{spec}}" if interval else "")
