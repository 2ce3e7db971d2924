"""Archives, workbooks, XES, and the JSON of well-known tools."""

import bz2
import datetime
import gzip
import json
import lzma
import zipfile

import pytest
import xlsxwriter
from xopen import xopen

from chd_jax.data.read_events import read_events
from chd_jax.data.summary import describe
from chd_jax.errors import InputError
from chd_jax.io import archives

ROWS = [
    ("a", "2025-03-14T09:30:00.125", "boot"),
    ("a", "2025-03-15T00:00:00.000", "fail"),
    ("7", "2025-03-14T10:00:00.000", "boot"),
]
CSV = "\n".join(map(",".join, [("user", "time", "event"), *ROWS])).encode()
NANOSECONDS = {
    time: int(datetime.datetime.fromisoformat(time + "Z").timestamp() * 1000) * 10**6
    for _, time, _ in ROWS
}


def assert_has_rows(events):
    expected = read_events(
        dict(zip(("user", "time", "event"), zip(*ROWS, strict=True), strict=True))
    )
    assert events.sequence_ids.to_list() == expected.sequence_ids.to_list()
    assert events.times.tolist() == expected.times.tolist()
    assert (events.mark_names, events.marks.tolist()) == (("boot", "fail"), [0, 0, 1])


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("extension", ["gz", "bz2", "xz", "zst"])
def test_compressed_files_are_read_and_truncated_ones_refused(tmp_path, extension):
    with xopen(path := tmp_path / f"log.csv.{extension}", "wb", threads=0) as file:
        file.write(CSV)
    assert_has_rows(events := read_events(path))
    assert events.sources == (path.resolve(),)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=f"Cannot read .*log.csv.{extension}.*is whole"):
        read_events(path)


def test_a_zip_archive_is_read_as_a_directory(tmp_path):
    members = {"../out/log.csv.gz": gzip.compress(CSV), "README.md": "", "__MACOSX/._log.csv": ""}
    assert_has_rows(read_events(write_zip(tmp_path / "a.zip", members)))
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]
    splits = read_events(write_zip(tmp_path / "b.zip", {"train.csv": CSV, "test.csv": CSV}))
    assert splits.splits.tolist() == [2, 2, 0, 0]
    with pytest.raises(InputError, match=r"c.zip holds x.csv, y.csv"):
        read_events(write_zip(tmp_path / "c.zip", {"x.csv": CSV, "y.csv": CSV}))


@pytest.mark.parametrize("name", ["a.csv.gz", "a.csv.bz2", "a.csv.xz", "a.zip", "a.xlsx"])
def test_expansion_past_the_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(archives, "_BASE_BYTES", 1000)
    path, content = tmp_path / name, b"0" * 5_000_000
    if codec := {".gz": gzip, ".bz2": bz2, ".xz": lzma}.get(path.suffix):
        path.write_bytes(codec.compress(content))
    else:
        write_zip(path, {"a.csv": content})
    with pytest.raises(InputError, match="expands past the limit"):
        read_events(path)


def write_workbook(path, sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy hh:mm"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 1, row)
    return path


def test_a_workbook_gives_its_typed_cells_below_a_title(tmp_path):
    typed = [(7 if x == "7" else x, datetime.datetime.fromisoformat(t), m) for x, t, m in ROWS]
    joined = [["Export"], [], ["User", "Time", "Event"], *typed]
    sheets = {"Notes": [["Read me"]], "Log": joined}
    assert_has_rows(read_events(write_workbook(tmp_path / "a.xlsx", sheets)))
    sheets["Split"] = [["user", "Date", "Hour", "event"]]
    sheets["Split"] += [(x, t.date(), t.time(), m) for x, t, m in typed]
    path = write_workbook(tmp_path / "b.xlsx", sheets)
    assert_has_rows(read_events(path, sheet="Split", time="Date+Hour"))
    with pytest.raises(InputError, match=r"'Log', 'Split'. Choose one with --sheet"):
        read_events(path)
    with pytest.raises(InputError, match="no sheet 'Other'"):
        read_events(path, sheet="Other")


def test_a_stray_far_cell_is_refused_before_it_is_allocated(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", "time")
        sheet.write("XFD1048576", "x")
    with pytest.raises(InputError, match="cell XFD1048576"):
        read_events(tmp_path / "a.xlsx")


def format_xes(extra="", doctype=""):
    def format_trace(case):
        events = "".join(
            f'<event><date key="time:timestamp" value="{time}+00:00"/>{extra}'
            f'<string key="concept:name" value="{mark}"/><int key="cost" value="5"/></event>'
            for user, time, mark in ROWS
            if user == case
        )
        name = f'<string key="concept:name" value="{case}"/>'
        return f'<trace>{events}{name}<string key="channel" value="web {case}"/></trace>'

    body = '<global scope="event"><string key="concept:name" value="x"/></global>'
    body += format_trace("a") + format_trace("7")
    return f'<?xml version="1.0"?>{doctype}<log xmlns="http://www.xes-standard.org/">{body}</log>'


def test_xes_gives_case_and_event_attributes_and_offsets(tmp_path):
    (path := tmp_path / "a.xes").write_text(format_xes('<string key="action" value="x"/>'))
    assert_has_rows(events := read_events(path, attributes="cost,case:channel"))
    assert events.attributes["cost"].to_list() == [5, 5, 5]
    assert events.attributes["case:channel"].to_list() == ["web 7", "web a", "web a"]
    path.write_text(format_xes().replace("+00:00", "+02:00"))
    assert set(read_events(path).utc_offsets) == {7200}


def test_xes_reads_no_external_entity_and_refuses_damage(tmp_path):
    (other := tmp_path / "other.xml").write_text('<string key="note" value="private"/>')
    doctype = f'<!DOCTYPE log [<!ENTITY other SYSTEM "{other.as_uri()}">]>'
    (path := tmp_path / "a.xes").write_text(format_xes("&other;", doctype))
    assert read_events(path).unused == ("cost", "case:channel")
    entities = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(9))
    expansion = format_xes(
        '<x key="k" value="&e9;"/>', f'<!DOCTYPE log [<!ENTITY e0 "x">{entities}]>'
    )
    for content in (format_xes()[:-40], format_xes("<a>" * 300 + "</a>" * 300), expansion):
        path.write_text(content)
        with pytest.raises(InputError, match="not valid XES"):
            read_events(path)


def build_journal():
    return [
        {"__REALTIME_TIMESTAMP": str(NANOSECONDS[t] // 1000), "_HOSTNAME": x}
        | {"MESSAGE": list(m.encode()) if m == "fail" else m}
        for x, t, m in ROWS
    ]


def build_kubernetes_events():
    return [
        {"kind": "Event", "type": "Normal", "reason": m, "involvedObject": {"name": x}}
        | {"firstTimestamp": None, "eventTime": None}
        | {"eventTime" if m == "fail" else "firstTimestamp": t + "Z"}
        for x, t, m in ROWS
    ]


def build_kubernetes_list():
    return [{"apiVersion": "v1", "items": build_kubernetes_events(), "kind": "List"}]


def build_spans():
    spans = [
        {"traceId": x, "name": m, "kind": 2, "startTimeUnixNano": str(NANOSECONDS[t])}
        | {"events": [{"timeUnixNano": "1", "name": "other"}]}
        | {"attributes": [{"key": "http.status", "value": {"intValue": "500"}}]}
        for x, t, m in ROWS
    ]
    return [{"resourceSpans": [{"scopeSpans": [{"spans": x}]}]} for x in (spans[:1], spans[1:])]


def build_log_records():
    resources = [
        {
            "resource": {"attributes": [{"key": "service.name", "value": {"stringValue": x}}]},
            "scopeLogs": [
                {"logRecords": [{"timeUnixNano": NANOSECONDS[t], "body": {"stringValue": m}}]}
            ],
        }
        for x, t, m in ROWS
    ]
    return [{"resourceLogs": resources}]


def build_nested_events():
    return [{"user": x, "events": [{"time": t, "type": m}]} for x, t, m in ROWS]


@pytest.mark.parametrize("layout", ["lines", "pretty", "array"])
@pytest.mark.parametrize(
    "build_documents",
    [
        build_journal,
        build_kubernetes_events,
        build_kubernetes_list,
        build_spans,
        build_log_records,
        build_nested_events,
    ],
)
def test_json_is_read_without_flags_and_again_by_its_columns(tmp_path, build_documents, layout):
    documents = [build_documents()] if layout == "array" else build_documents()
    text = "\n".join(json.dumps(x, indent=2 if layout == "pretty" else None) for x in documents)
    (path := tmp_path / "log.json").write_text(text)
    assert_has_rows(events := read_events(path))
    assert_has_rows(read_events(path, like={**events.columns, **events.options}))


def test_a_dotted_name_passes_through_lists(tmp_path):
    (path := tmp_path / "log.json").write_text("\n".join(map(json.dumps, build_spans())))
    spans = "resourceSpans.scopeSpans.spans"
    names = {"sequence": "traceId", "time": "startTimeUnixNano", "mark": "name"}
    flags = {role: f"{spans}.{name}" for role, name in names.items()}
    assert_has_rows(events := read_events(path, **flags, keep="attributes.http.status"))
    assert events.kept["attributes.http.status"].to_list() == ["500"] * 3
    assert read_events(path, time="events.timeUnixNano").mark_names == ("other",)


def test_a_key_may_be_flat_in_some_records_and_nested_in_others(tmp_path):
    spellings = [{"a.b.c": "boot"}, {"a": {"b.c": "fail"}}, {"a.b": {"c": "boot"}}]
    records = [{"user": x, "time": t} | y for (x, t, _), y in zip(ROWS, spellings, strict=True)]
    (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert_has_rows(read_events(path, mark="a.b.c"))
    with pytest.raises(InputError, match=r"'a' holds JSON objects.*'a.b.c'"):
        read_events(path, mark="a")


SERVICENOW = {"time": "sys_updated_at", "sequence": "number"}
JOURNAL = {"time": "__REALTIME_TIMESTAMP", "mark": "SYSLOG_IDENTIFIER", "sequence": "_HOSTNAME"}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("epoch_ms.csv", {"time_format": "%s"}, None),
        ("excel_sci_ids.csv", {}, "rounded"),
        ("excel_sci_times.csv", {}, "rounded"),
        ("no_year_wrap.csv", {"time_format": "%m.%d %H:%M:%S"}, "another year"),
        ("servicenow.csv", SERVICENOW, "'category', 'incident_state'"),
        ("servicenow.csv", SERVICENOW | {"mark": "incident_state"}, None),
        ("ecs_mixed_keys.jsonl", {"sequence": "host.name", "mark": "event.action+log.level"}, None),
        ("ecs_mixed_keys.jsonl", {"sequence": "host.name"}, "'event.action'"),
        ("ecs_dotted_inside.jsonl", {"sequence": "host", "mark": "log.origin.file.name"}, None),
        ("otlp_spans.jsonl", {}, None),
        ("journal_bytes.jsonl", JOURNAL | {"keep": "MESSAGE"}, None),
        ("js_date.csv", {}, None),
    ],
)
def test_shared_cases(shared_data, name, options, message):
    path = shared_data.parent / "cases" / name
    if message:
        with pytest.raises(InputError, match=message):
            read_events(path, **options)
        return
    summary = describe(read_events(path, **options))
    found = [summary[key] for key in ("events", "sequences", "marks", "mean_gap")]
    assert found == pytest.approx([40, 4, 3, 12_736.667])
