import re

import pytest
from chosen_results import EVIDENCE, FLOOR, REFERENCES, pictures_in, row, saved, write_results
from helpers import clip, distance, panning

import nullsift
from nullsift import UsageError
from nullsift.detectors.synthetic import synthetic_picture


def text_of(file):
    shown = re.sub(r"<style>.*</style>|<[^>]+>", "", file.read_text(), flags=re.DOTALL)
    return " ".join(shown.split())


def appeal(tmp_path, rows, **results):
    scores = write_results(tmp_path / "scores", rows, **results)
    nullsift.explain(scores, rows[0]["path"], tmp_path / "appeal.html")
    return tmp_path / "appeal.html"


def test_an_appeal_shows_one_file_in_plain_words(tmp_path):
    declared = {"provenance": "ai_edited", "provenance_source": "C2PA"}
    own = {"judged_box": [0.1, 0.2, 0.9, 0.8], **EVIDENCE, **declared}
    rows = [saved(tmp_path / "private" / "mine.png", 0, 4 * FLOOR, **own)]
    rows += [saved(tmp_path / "theirs.png", 0), saved(tmp_path / "other.png", 1)]
    file = appeal(tmp_path, rows, columns={"note": ["suspected fraud"] * 3})
    for said in (
        "This picture was flagged",
        "compared with 999 pictures",
        "3 of them looked at least as unusual",
        "1 in 100 real pictures",
        "the outlined part",
        "The red areas",
        "edited with AI (source: C2PA)",
        "does not prove that the picture was made with AI",
        "calibration c1",
    ):
        assert said in text_of(file)
    page = file.read_text()
    assert not re.search("theirs|other.png|private|fraud|probe_2|image/all|<script", page)
    assert [distance(p, synthetic_picture(0, 320, 240)) < 8 for p in pictures_in(page)] == [
        True
    ] * 2


@pytest.mark.parametrize(
    "results",
    [
        {"built_in": True},
        {"first_release": True, "references": {"image/all": REFERENCES, "image/photo": 900}},
        {"lenders": {"image/all": "image/a"}, "references": {"image/all": 999, "image/a": 990}},
    ],
)
def test_an_appeal_promises_no_rate_where_none_holds(results, tmp_path):
    said = text_of(appeal(tmp_path, [row("gone.png", FLOOR)], **results))
    assert "it is not known how often" in said
    assert "1 in 100" not in said
    assert "no longer there" in said


def test_an_appeal_places_a_clip_s_window_on_its_timeline(tmp_path):
    frames = panning(0, 80)
    (tmp_path / "clip.mp4").write_bytes(content := clip(frames))
    own = {"kind": "video", "width": 128, "height": 96, "windows": 5, "window_start": 6.0}
    file = appeal(tmp_path, [row(tmp_path / "clip.mp4", 5 * FLOOR, content, **own)])
    assert "0:06.0 to 0:08.0: the most unusual of 5 parts examined 0:10.0" in text_of(file)
    assert "None of them" in text_of(file)
    assert "left: 60.00%; top: 0.00%; width: 20.00%" in file.read_text()
    first = pictures_in(file.read_text())[1]
    assert min(range(80), key=lambda n: distance(first, frames[n])) == 48


@pytest.mark.parametrize(
    ("own", "headline"),
    [
        (row("a", 0.4), "This picture was not flagged"),
        (
            row("a", None, status="error", reason="denied: /private", kind=None),
            "This file could not",
        ),
    ],
)
def test_an_appeal_for_a_file_without_a_flag(own, headline, tmp_path):
    said = text_of(appeal(tmp_path, [own]))
    assert said.startswith(headline)
    assert "private" not in said


def test_explain_guesses_no_path_and_overwrites_no_other_file(tmp_path):
    scores = write_results(tmp_path / "scores", [row("a.png", FLOOR)])
    with pytest.raises(UsageError, match=r"did you mean /uploads/a\.png"):
        nullsift.explain(scores, "a.png", tmp_path / "appeal.html")
    with pytest.raises(UsageError, match=r"must name an \.html file"):
        nullsift.explain(scores, "/uploads/a.png", tmp_path / "a.png")
    with pytest.raises(UsageError, match="outside the results"):
        nullsift.explain(scores, "/uploads/a.png", scores / "appeal.html")
