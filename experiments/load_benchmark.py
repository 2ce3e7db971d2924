"""Measures the time and peak memory of `describe` on a large simulated log. Needs Linux.

python -m experiments.load_benchmark [--events=N] [CASE ...]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from chd_jax.data.read_events import read_events
from experiments.common import build_command, format_markdown, measure_cost

CASES = ("numbers.csv", "dates.csv", "dates.csv.gz", "dates.parquet", "dates.jsonl", "yelp.json")
YEAR_2024, SECONDS_A_YEAR = 1_704_067_200, 365 * 86_400


def write_log(path: Path, events: int) -> None:
    """Writes events in no order, the worst case for sorting, with 100 a sequence on average."""
    rng = np.random.default_rng(0)
    log = pl.LazyFrame(
        {
            "sequence": rng.integers(events // 100, size=events),
            "time": (YEAR_2024 + SECONDS_A_YEAR * rng.random(events)).round(3),
            "mark": rng.integers(20, size=events),
        }
    ).with_columns(sequence=pl.format("user-{}", "sequence"), mark=pl.format("action-{}", "mark"))
    if not path.name.startswith("numbers"):
        log = log.with_columns(time=(1000 * pl.col("time")).cast(pl.Int64).cast(pl.Datetime("ms")))
    if path.name.startswith("yelp"):
        # The real file's ids have 22 characters, and its reviews about 600.
        row = pl.int_range(pl.len())
        log = log.select(
            review_id=row.cast(pl.String).str.zfill(22),
            user_id=(row.hash() % (events // 4)).cast(pl.String).str.zfill(22),
            business_id=pl.col("sequence").str.zfill(22),
            stars=row % 5 + 1,
            text=pl.lit("Good food. " * 55),
            date=pl.col("time").dt.to_string("%Y-%m-%d %H:%M:%S"),
        )
    if path.suffix == ".log":
        # Each line has its own number, and one of 100,000 words.
        word = (pl.int_range(pl.len()).hash() % 100_000).cast(pl.String)
        letters = list("abcdefghij")
        action = pl.col("mark").str.replace_many(list("0123456789"), letters)
        word = word.str.replace_many(list("0123456789"), letters)
        layout = "{} INFO [worker-3] {}: Request of {} for key {} took {} ms"
        line = pl.format(layout, "time", action, "sequence", word, pl.int_range(pl.len()))
        log.select(line).sink_csv(path, include_header=False, quote_style="never")
    elif path.suffix == ".parquet":
        log.sink_parquet(path)
    elif path.suffix in (".json", ".jsonl"):
        log.sink_ndjson(path)
    else:
        log.sink_csv(path, compression="gzip" if path.suffix == ".gz" else "uncompressed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--events", type=int, default=10_000_000)
    arguments = parser.parse_args()
    rows = []
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, case)
            write_log(path, arguments.events)
            seconds, peak = measure_cost(build_command("describe", f"--data={path}")).values()
            assert len(read_events(path)) == arguments.events  # Outside the timing.
            rows.append(
                [f"`{case}`", f"{path.stat().st_size / 1e9:.2f}", f"{seconds:.1f}", f"{peak:.2f}"]
            )
    print(format_markdown(["File", "Size (GB)", "Seconds", "Peak memory (GB)"], rows))


if __name__ == "__main__":
    main()
