import csv
import datetime
import decimal
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chosen_results import FLOOR, REFERENCES, ordinary, row, write_results
from helpers import ROOT, encoded, run_cli, write_pictures
from PIL import Image
from scipy import stats

import nullsift
from nullsift import NullsiftError, UsageError
from nullsift.detectors.calibration.ecdf import share_at_least
from nullsift.detectors.resemblance import near_pairs, perceptual_hash
from nullsift.detectors.synthetic import synthetic_picture
from nullsift.jobs.reports.archive import Archive
from nullsift.jobs.store.locations import locate


@pytest.fixture
def review(tmp_path):
    def run(rows, options=(), **results):
        folder = write_results(tmp_path / "scores", rows, **results)
        return nullsift.review(folder, tmp_path / "out", **dict(options))

    return run


def queue(folder):
    return pq.read_table(folder / "out" / "queue.parquet").to_pylist()


def words(findings):
    return " ".join(findings.statements())


def fakes(count):
    return [row(f"fake-{n}", FLOOR, score=100.0 - n) for n in range(count)]


def test_the_queue_holds_the_passing_rows_in_order(review, tmp_path):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=600) + 3.5 * (np.arange(600) % 5 == 0)
    p_values = share_at_least(np.sort(rng.normal(size=REFERENCES)), scores)
    rows = [row(n, p, score=s) for n, (p, s) in enumerate(zip(p_values, scores, strict=True))]
    findings = review([*rows, row("gone", None, status="error", reason="not found: /uploads")])
    q_values = stats.false_discovery_control(p_values)
    passing = [n for n in np.argsort(-scores) if q_values[n] <= 0.05]
    assert [each["path"] for each in queue(tmp_path)] == [rows[n]["path"] for n in passing]
    assert [each["q_value"] for each in queue(tmp_path)] == pytest.approx(q_values[passing])
    assert findings.queued == len(passing) > 80
    assert 0.12 < findings.generated_share[1] < 0.2
    assert findings.unscored == {("error", "not found"): 1}


def test_reposts_of_one_false_flag_are_no_evidence(review, tmp_path):
    reposts = [row(f"repost-{n}", 0.009, b"same") for n in range(30)]
    findings = review(reposts + ordinary(24))
    assert (findings.distinct, findings.queued, queue(tmp_path)) == (25, 0, [])
    assert findings.generated_share == (0, 0, 1)


def test_copies_stay_in_the_queue_file_and_name_their_original(review, tmp_path):
    reposts = [row(f"repost-{n}", FLOOR, b"fake-3", score=97.0) for n in range(5)]
    findings = review(fakes(20) + reposts + ordinary(80))
    assert (findings.queued, findings.queued_files, findings.distinct) == (20, 25, 100)
    copies = [each for each in queue(tmp_path) if each["score"] == 97]
    assert [each["copy_of"] for each in copies] == [None] + [copies[0]["path"]] * 5
    assert sum(each["copy_of"] is None for each in queue(tmp_path)) == 20


@pytest.mark.parametrize("first_release", [False, True])
def test_recompressed_reposts_count_once(first_release, review, tmp_path):
    rows = []
    for number in range(30):
        picture = synthetic_picture(1, 320, 240).resize((320 - 4 * number, 240 - 3 * number))
        content = encoded(picture, "JPEG", quality=90 - number)
        (file := tmp_path / f"{number}.jpg").write_bytes(content)
        hashed = perceptual_hash([Image.open(file)])
        rows.append(row(file, FLOOR * (1 + number % 9), content, perceptual_hash=hashed))
    assert review(rows + ordinary(24), first_release=first_release).queued == 0


def test_near_copies_are_found_among_many_pictures_and_others_are_not():
    rng = np.random.default_rng(0)
    hashes = rng.integers(256, size=(20_000, 32), dtype=np.uint8)
    hashes[:500] = hashes[500:1000] ^ np.packbits(rng.random((500, 256)) < 0.04, axis=1)
    pairs = {tuple(sorted(pair)) for pair in near_pairs(hashes).T.tolist()}
    assert pairs <= {(n, n + 500) for n in range(500)}
    assert len(pairs) > 490
    pictures = b"".join(perceptual_hash([synthetic_picture(seed)]) for seed in range(40))
    assert not near_pairs(np.frombuffer(pictures, np.uint8).reshape(40, -1)).size


def test_one_file_alone_may_be_real(review):
    findings = review(fakes(1))
    assert (findings.queued, findings.false_flags[2]) == (1, 1)
    assert findings.generated_share == (0, 0, 1)
    assert "1 of 1 scored file," in words(findings)
    assert "It may well be real" in words(findings)


def test_the_first_release_s_pool_counts_only_for_its_leftovers(review):
    """Leftovers that always outscore the large segment hold all the pool's top 30 ranks."""
    leftovers = [row(n, FLOOR * (n + 1)) for n in range(30)]
    sizes = {"image/all": REFERENCES, "image/photo": REFERENCES - 30}
    findings = review(leftovers, first_release=True, references=sizes)
    assert (findings.queued, findings.pooled) == (0, 30)
    assert "first release ranked 30 files" in words(findings)


def test_a_pool_with_no_segments_beside_it_is_taken_as_it_is(review):
    findings = review(fakes(20) + ordinary(80), first_release=True)
    assert (findings.queued, findings.pooled) == (20, 0)


def test_results_that_the_first_release_wrote(tmp_path):
    scores = ROOT / "tests" / "format_1" / "results" / "scores"
    findings = nullsift.review(scores, tmp_path / "out", by="site")
    assert (findings.distinct, findings.queued, findings.pooled) == (4, 2, 1)
    assert (findings.false_flags[2], findings.accounts.total) == (2, 3)
    first = queue(tmp_path)[0]
    assert first["input_status"] == "mine"
    assert nullsift.explain(scores, first["path"], tmp_path / "appeal.html").flagged


@pytest.mark.slow
def test_from_a_manifest_to_a_review_and_an_appeal(toy_calibration, tmp_path):
    write_pictures(tmp_path, range(1000, 1020))
    write_pictures(tmp_path, range(2000, 2020), lambda p: p.point(lambda v: 250 * (v > 128)))
    Image.open(tmp_path / "2000.png").save(tmp_path / "2020.jpg", quality=95)
    lines = [f"{file.name},user{file.name[0]}" for file in tmp_path.iterdir()]
    (tmp_path / "list.csv").write_text("\n".join(["path,user", *lines]))
    nullsift.score(tmp_path / "list.csv", tmp_path / "scores", calibration=toy_calibration)
    said = run_cli("review", "scores", "--out", "out", "--by", "user", "--fdr", 0.1, cwd=tmp_path)
    assert "leaves out 1 repost." in said.stdout
    assert "Of 2 accounts in 'user', 1 stands out" in said.stdout
    assert sum(each["user"] == "user2" for each in queue(tmp_path)) == 21
    said = run_cli("explain", "scores", "2001.png", "--out", "appeal.html", cwd=tmp_path)
    assert said.stdout.startswith("This picture was flagged")
    assert "data:image/jpeg" in (tmp_path / "appeal.html").read_text()


def test_a_reference_that_is_too_small_says_what_it_needs(review, tmp_path):
    findings = review(fakes(4) + ordinary(96), {"fdr": 0.001})
    assert (queue(tmp_path), findings.references_needed) == ([], 24_999)
    page = (tmp_path / "out" / "index.html").read_text()
    assert "No file is in the queue" in page
    assert "fake-0" in page


def test_files_that_declare_ai_are_listed_whatever_their_p_value(review, tmp_path):
    declared = {"provenance": "ai_generated", "provenance_source": "C2PA"}
    rows = [row(f"copy-{n}", 0.9, b"same", **declared) for n in range(2)]
    rows.append(row("tiny", None, status="abstained", reason="too small", **declared))
    findings = review(rows + fakes(20) + ordinary(80), {"limit": 5})
    assert (findings.declared, findings.queued) == (3, 20)
    page = (tmp_path / "out" / "index.html").read_text()
    assert '"declared": [5, 6]' in page
    assert "Not scored: too small" in page


def test_no_rate_is_claimed_for_the_built_in_reference(review):
    columns = {"user": ["a"] * 20 + ["b"] * 80}
    findings = review(fakes(20) + ordinary(80), {"by": "user"}, columns=columns, built_in=True)
    assert (findings.false_flags, findings.generated_share) == (None, None)
    assert "no error rate is claimed" in words(findings)
    assert "%" not in words(findings)


def test_results_with_no_scored_file(review):
    findings = review(
        [row("a", None, status="abstained", reason="blank")], {"by": "u"}, columns={"u": [1]}
    )
    assert words(findings).startswith("No file was scored")


def test_days_add_up_whatever_their_columns(tmp_path):
    monday = write_results(tmp_path / "a", fakes(10), {"user": range(10)}, first_release=True)
    rows = fakes(20)[5:] + ordinary(80)
    tuesday = write_results(tmp_path / "b", rows, {"note": ["x"] * 95, "user": ["u"] * 95})
    findings = nullsift.review([monday, tuesday, monday], tmp_path / "out", by="user")
    assert (findings.scored.total(), findings.distinct, findings.queued) == (105, 100, 20)
    assert findings.accounts.total == 11
    first, *_, last = queue(tmp_path)
    assert (first["user"], first["note"], last["user"], last["note"]) == ("0", None, "u", "x")


def test_wrong_calls_name_their_cause(tmp_path):
    scores = write_results(tmp_path / "a", fakes(3), {"user": [*"abc"]})
    other = write_results(tmp_path / "b", fakes(3), id="c2")
    out = tmp_path / "out"
    for arguments, options, cause in [
        (([scores, other], out), {}, "different calibrations"),
        (([], out), {}, "at least one"),
        ((tmp_path, out), {}, "holds no results"),
        ((scores, scores / "review"), {}, "outside the results"),
        ((scores, out), {"by": "User"}, "no manifest column 'User': they have user"),
        ((scores, out), {"fdr": 5}, "between 0 and 1"),
        ((scores, out), {"reviewers": 0}, "at least 1"),
        ((scores, out), {"limit": 10**6}, "at most 5,000"),
    ]:
        with pytest.raises(UsageError, match=cause):
            nullsift.review(*arguments, **options)
    run = json.loads((scores / "_run.json").read_text())
    (scores / "_run.json").write_text(json.dumps(run | {"finished": False}))
    with pytest.raises(UsageError, match="has not finished"):
        nullsift.review(scores, out)


def test_a_part_that_changes_under_the_review_stops_it(tmp_path):
    archive = Archive([locate(write_results(tmp_path / "a", fakes(4), parts=1))])
    archive.read(0, ["path"])
    part = tmp_path / "a" / "part-0.parquet"
    pq.write_table(pq.read_table(part).take([3, 2, 1, 0]), part)
    with pytest.raises(NullsiftError, match="changed while it was read"):
        archive.read(0, ["p_value"])


def test_any_column_reaches_the_queue_unchanged(review, tmp_path):
    moment = pa.timestamp("ns", "Asia/Tokyo")
    columns = {
        'a"; DROP TABLE files; --': ["x'); --"] * 3,
        "Place": [1, 2, None],
        "place": pa.array([2**64 - 1] * 3, pa.uint64()),
        "row": pa.array([1_700_000_000_123_456_789, None, 3], moment),
        "waited": [datetime.timedelta(seconds=5)] * 3,
        "price": pa.array([decimal.Decimal("1.50")] * 3, pa.decimal256(50, 2)),
        "nothing": pa.nulls(3),
        "tags": [["a"], [], None],
        "nested": [{"a.b": 1, "c": [b"\xff"]}] * 3,
        "coded": pa.array(["a", "b", "a"]).dictionary_encode(),
        "copy_of": ["mine"] * 3,
    }
    review(fakes(3), {"by": next(iter(columns))}, columns=columns)
    table = pq.read_table(tmp_path / "out" / "queue.parquet")
    for name, values in columns.items():
        found, given = table["input_copy_of" if name == "copy_of" else name], pa.array(values)
        assert found.type == given.type or name in ("tags", "nested"), name
        assert found.cast(given.type).combine_chunks().equals(given) or name == "coded", name
    assert table["coded"].to_pylist() == ["a", "b", "a"]


def test_a_spreadsheet_gets_text_as_text(review, tmp_path):
    notes = ["=1+1", " @SUM(A1)", "-2+3", '\t"a,b"\n', "größer = 5"]
    review(fakes(5), columns={"=name": notes, "change": [-1] * 5})
    data = (tmp_path / "out" / "queue.csv").read_bytes()
    assert data.startswith(b"\xef\xbb\xbf")
    rows = list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))
    assert [each["'=name"] for each in rows] == [f"'{note}" for note in notes[:4]] + notes[4:]
    assert {each["change"] for each in rows} == {"-1"}


def test_verdicts_are_set_beside_the_promise(review, tmp_path):
    labels = ["real"] * 12 + ["fake"] * 18 + ["unsure", ""]
    lines = [f"/uploads/fake-{n},{label}" for n, label in enumerate(labels)]
    lines += ["/uploads/repost,real", "/uploads/ordinary-1,real", "/elsewhere,fake"]
    (tmp_path / "verdicts.csv").write_text("\n".join(["path,label", *lines]))
    rows = [*fakes(40), row("repost", FLOOR, b"fake-0"), *ordinary(60)]
    said = words(review(rows, {"verdicts": tmp_path / "verdicts.csv"}))
    assert "judged 30 of the 40 in the queue, and found 12 real: 40.0%" in said
    assert "at most 5% on average" in said
    assert "more than chance explains" in said


def test_reviewers_get_a_page_each_and_old_pages_go(tmp_path):
    rows = fakes(30) + ordinary(70)
    rows[0] |= {"provenance": "ai_generated"}
    scores, out = write_results(tmp_path / "scores", rows), tmp_path / "out"
    findings = nullsift.review(scores, out, reviewers=3, limit=21)
    pages = [(out / name).read_text() for name in findings.pages]
    seen = [[n for n in range(30) if f'"/uploads/fake-{n}"' in page] for page in pages]
    assert seen == [list(range(first, 21, 3)) for first in range(3)]
    (out / "verdicts.csv").write_text("path,label")
    nullsift.review(scores, out)
    names = {file.name for file in out.iterdir()}
    assert names == {"_run.json", "index.html", "queue.csv", "queue.parquet", "verdicts.csv"}
