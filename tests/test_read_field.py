import collections
import io
import json
import os
import pickle

import numpy as np
import pytest

from chd_jax.data.read_events import read_events
from chd_jax.errors import InputError
from chd_jax.io.pickles import load_plain

SPLITS = {"train": [[(0.0, 1), (1.5, 0)], []], "dev": [[(2.0, 1)]], "test": [[(3.0, 2)]]}


def as_records(sequences):
    return [
        [{"time_since_start": np.float64(t), "type_event": np.int32(m)} for t, m in events]
        for events in sequences
    ]


def as_objects(sequences):
    return [
        {
            "seq_idx": index,
            "time_since_start": [t for t, _ in events],
            "time_since_last_event": [9.0] * len(events),
            "type_event": [m for _, m in events],
        }
        for index, events in enumerate(sequences)
    ]


def write_easytpp(directory, split):
    (directory / f"{split}.pkl").write_bytes(pickle.dumps({split: as_records(SPLITS[split])}))


def write_neural_hawkes(directory, split):
    content = {name: [] for name in SPLITS} | {split: as_records(SPLITS[split]), "args": None}
    (directory / f"{split}.pkl").write_bytes(pickle.dumps(content, protocol=0))


def write_json_array(directory, split):
    (directory / f"{split}.json").write_text(json.dumps(as_objects(SPLITS[split])))


def write_json_lines(directory, split):
    (directory / f"{split}.json").write_text("\n".join(map(json.dumps, as_objects(SPLITS[split]))))


def write_rmtpp(directory, split):
    for i, kind in enumerate(("time", "event")):
        lines = ["".join(f"{event[i]} " for event in events) + "\n" for events in SPLITS[split]]
        (directory / f"{kind}-{split}.txt").write_text("".join(lines))


def assert_splits(events):
    assert events.sequence_ids.to_list() == ["test/0", "train/0", "train/1", "validation/0"]
    assert events.splits.tolist() == [2, 0, 0, 1]
    assert events.lengths.tolist() == [1, 2, 0, 1]
    assert events.times.tolist() == [3, 0, 1.5, 2]
    assert events.marks.tolist() == [2, 1, 0, 1]
    assert events.rows.tolist() == [3, 0, 1, 2]


@pytest.mark.parametrize(
    "write", [write_easytpp, write_neural_hawkes, write_json_array, write_json_lines]
)
def test_a_directory_keeps_its_splits_and_one_split_has_none(tmp_path, write):
    for split in SPLITS:
        write(tmp_path, split)
    assert_splits(read_events(tmp_path))
    train = read_events(next(tmp_path.glob("train*")))
    assert (train.splits, train.lengths.tolist()) == (None, [2, 0])


def test_one_pickle_can_hold_every_split(tmp_path):
    content = {split: as_records(sequences) for split, sequences in SPLITS.items()}
    (tmp_path / "all.pkl").write_bytes(pickle.dumps(content))
    assert_splits(read_events(tmp_path / "all.pkl"))


def test_tables_as_splits(tmp_path):
    (tmp_path / "log_train.csv").write_text("user,time\nu,1\nv,2\n")
    (tmp_path / "log_test.csv").write_text("user,time\nu,3.5\n")
    events = read_events(tmp_path)
    assert events.sequence_ids.to_list() == ["test/u", "train/u", "train/v"]
    assert (events.splits.tolist(), events.times.tolist()) == ([2, 0, 0], [3.5, 1, 2])
    (tmp_path / "log_test.csv").write_text("user,time,mark\nu,3.5,x\n")
    with pytest.raises(InputError, match="Only some of the splits"):
        read_events(tmp_path)
    (tmp_path / "log_test.csv").write_text("user,when\nu,3.5\n")
    with pytest.raises(InputError, match=r"log_test\.csv"):
        read_events(tmp_path)


def test_rmtpp_with_names_for_its_marks(tmp_path):
    (tmp_path / "time.txt").write_text("1 2.5 \n\n4 \n")
    (tmp_path / "event.txt").write_text("1 2 \n\n3 \n")
    (tmp_path / "badges.csv").write_text("id, badge\n2, Guru\n1, Yearling\n")
    for path in (tmp_path, tmp_path / "event.txt"):
        assert read_events(path).to_frame().rows() == [
            ("0", 0, 1.0, "Yearling"),
            ("0", 1, 2.5, "Guru"),
            ("2", 2, 4.0, "3"),
        ]


def test_rmtpp_splits_and_folds(tmp_path):
    for split in SPLITS:
        write_rmtpp(tmp_path, split)
    assert read_events(tmp_path).times.tolist() == [3, 0, 1.5, 2]
    for path in list(tmp_path.iterdir()):
        for fold in "12":
            path.with_name(path.name.replace("-", f"-{fold}-")).write_text(path.read_text())
        path.unlink()
    assert read_events(tmp_path).splits.tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("marks", "message"), [("1 1\n", "2 lines"), ("1\n1\n", "Sequence 0"), (None, "event.txt")]
)
def test_rmtpp_files_must_agree(tmp_path, marks, message):
    (tmp_path / "time.txt").write_text("1 2\n3\n")
    if marks:
        (tmp_path / "event.txt").write_text(marks)
    with pytest.raises(InputError, match=message):
        read_events(tmp_path)


def test_a_directory_of_unrelated_files_is_refused(tmp_path):
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text("time\n1\n")
    with pytest.raises(InputError, match=r"a\.csv, b\.csv"):
        read_events(tmp_path)


def test_npz_with_ragged_and_with_even_sequences(tmp_path):
    times = np.array([np.array([0.0, 1.0]), [5.0]], object)
    np.savez(tmp_path / "a.npz", arrival_times=times, marks=np.array([[4, 2], [2]], object), T=9)
    events = read_events(tmp_path / "a.npz")
    assert events.to_frame().rows() == [("0", 0, 0, "4"), ("0", 1, 1, "2"), ("1", 2, 5, "2")]
    np.savez_compressed(tmp_path / "b.npz", arrival_times=np.arange(6).reshape(2, 3))
    assert read_events(tmp_path / "b.npz").lengths.tolist() == [3, 3]


@pytest.mark.parametrize("protocol", range(6))
def test_numpy_values_unpickle_as_numpy_reads_them(protocol):
    grid = np.arange(6).reshape(2, 3)
    values = [
        np.float32(1.5),
        np.str_("é"),
        np.array([]),
        np.array(["a", "bc"]),
        grid.astype(">f4"),
        np.asfortranarray(grid),
        np.asfortranarray(grid.astype(object)),
        np.array([[1], [2, 3]], object),
    ]
    loaded = load_plain(io.BytesIO(pickle.dumps(collections.OrderedDict(a=values), protocol)))
    assert loaded["a"] == [value.tolist() for value in values]


def test_a_numpy_scalar_from_python_2():
    pickled = (
        b"cnumpy.core.multiarray\nscalar\n(cnumpy\ndtype\n(S'f8'\nI0\nI1\ntR"
        b"(I3\nS'<'\nNNNI-1\nI-1\nI0\ntbS'\\x00\\x00\\x00\\x00\\x00\\x00\\xf8?'\ntR."
    )
    assert load_plain(io.BytesIO(pickled)) == 1.5


def test_code_in_a_pickle_is_refused_and_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"train": [MakesAFolder()]}))
    np.savez(tmp_path / "a.npz", arrival_times=np.array([MakesAFolder()]))
    for name in ("a.pkl", "a.npz"):
        with pytest.raises(InputError, match="mkdir, and was not run"):
            read_events(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pkl", pickle.dumps({"train": as_records(SPLITS["train"])})[:-9], "damaged"),
        ("a.pkl", pickle.dumps([1, 2]), "EasyTPP's layout"),
        ("a.pkl", pickle.dumps({"train": [[1, 2]]}), "list of dicts"),
        ("a.pkl", pickle.dumps({"train": [[{"time": 1}]]}), "time_since_start"),
        ("a.pkl", pickle.dumps({"train": [], "test": [[]]}), "no events"),
        ("a.npz", b"time\n1\n", "is whole"),
    ],
    ids=range(6),
)
def test_other_pickles_and_archives_are_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_events(tmp_path / name)


def test_raw_yelp_is_marked_by_how_much_each_reviewer_writes(tmp_path):
    mark_by_reviews = {1: "0", 4: "0", 5: "1", 92: "1", 93: "2"}
    rng = np.random.default_rng(0)
    writers = rng.permutation([count for count in mark_by_reviews for _ in range(count)]).tolist()
    reviews = [
        {
            "review_id": f"r{row}",
            "user_id": f"u{writer}",
            "business_id": f"b{row % 3}",
            "stars": 4.0,
            "text": 'Said "good",\nand left.',
            "date": f"2018-07-{rng.integers(1, 29):02} 22:09:11",
        }
        for row, writer in enumerate(writers)
    ]
    path = tmp_path / "yelp_academic_dataset_review.json"
    path.write_text("\n".join(map(json.dumps, reviews)))
    (tmp_path / "yelp_academic_dataset_tip.json").write_text("{}")
    assert read_events(tmp_path).to_frame().sort("row").rows() == [
        (review["business_id"], row, review["date"], mark_by_reviews[writers[row]])
        for row, review in enumerate(reviews)
    ]
    (tmp_path / "array.json").write_text(json.dumps(reviews))
    assert read_events(tmp_path / "array.json").to_frame().equals(read_events(path).to_frame())
    assert read_events(path, sequence="user_id", mark="stars").mark_names == ("4",)
