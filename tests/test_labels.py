"""Labels and verdicts."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nullsift import UsageError
from nullsift.jobs.inputs.labels import list_labelled, read_label, read_verdicts, without_fakes
from nullsift.jobs.inputs.listing import list_input
from nullsift.jobs.store.locations import locate


def labelled(source, **options):
    tables = list_labelled(locate(source), locate("/nowhere"), **options)
    return {
        row["path"].rpartition("/")[2]: (row["carried"]["fake"], row["carried"]["source"])
        for table in tables
        for row in table.to_pylist()
    }


def references(source):
    tables = (without_fakes(table, locate(source)) for table in list_input(locate(source)))
    return [path.rpartition("/")[2] for table in tables for path in table["path"].to_pylist()]


@pytest.mark.parametrize(
    ("label", "spellings"),
    [
        ("real", ["Real.", " authentic", False, "FALSE", 0, 0.0, "0,00", "0_real", "not-AI"]),
        ("fake", ["AI-generated", "ai_generated", "AI\u2011Generated", "DeepFake", True, 1.0, "1"]),
        ("unsure", ["Unsure", "not sure", "", None, "?", "-", "N/A", float("nan")]),
    ],
)
def test_the_usual_spellings(label, spellings):
    assert {read_label(each, "a.jpg") for each in spellings} == {label}


@pytest.mark.parametrize("read", [labelled, references, lambda file: read_verdicts(locate(file))])
@pytest.mark.parametrize("label", ["sdxl", "-1", "2", "0.5", "f"])
def test_any_other_label_is_refused_by_name(label, read, tmp_path):
    (tmp_path / "list.csv").write_text(f"path,label\nx,real\ny,{label}\n")
    with pytest.raises(UsageError, match=f"y has the label '{label}'"):
        read(tmp_path / "list.csv")


def test_unsure_and_blank_are_never_real(tmp_path):
    (tmp_path / "list.csv").write_text("path,label\na,real\nb,unsure\nreal/c,\nd,True\n")
    assert references(tmp_path / "list.csv") == ["a"]
    assert labelled(tmp_path / "list.csv") == {"a": (False, "list"), "d": (True, "list")}
    pq.write_table(pa.table({"path": ["a"], "label": [None]}), tmp_path / "blank.parquet")
    assert labelled(tmp_path / "blank.parquet", real_if_unlabelled=True) == {}


def test_labels_come_from_folders(tmp_path):
    names = ["Real/coco/1", "fake/2", "fake/deepfake/3", "AI-generated/4", "unsure/5", "README"]
    for name in names:
        (locate(tmp_path / "set") / name).write(b"")
    assert labelled(tmp_path / "set") == {
        "1": (False, "coco"),
        "2": (True, "set"),
        "3": (True, "deepfake"),
        "4": (True, "set"),
    }
    assert sorted(references(tmp_path / "set")) == ["1", "README"]
    (locate(tmp_path / "set") / "other/6").write(b"")
    with pytest.raises(UsageError, match="other/6 has no label"):
        labelled(tmp_path / "set", real_if_unlabelled=True)
    assert labelled(tmp_path / "set/other", real_if_unlabelled=True) == {"6": (False, "other")}


def test_verdicts_of_several_reviewers(tmp_path, caplog):
    caplog.set_level("WARNING")
    folder = locate(tmp_path / "verdicts")
    (folder / "1.csv").write(b"path,label\n/a,fake\n/a,fake\n/b,real\n/c,real\n/d,\n/e,unsure\n")
    (folder / "2.csv").write(b"Path;Label;note\nfile:///a;AI;x\n/b;unsure;\n/c;fake;\n/d;real;\n")
    assert read_verdicts(folder) == {"/a": True, "/b": False, "/d": False}
    assert "both real and fake: /c" in caplog.text
    (folder / "3.txt").write(b"/a\n")
    with pytest.raises(UsageError, match="`path` and `label`"):
        read_verdicts(folder / "3.txt")
