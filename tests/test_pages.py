"""The review page in a real browser, and the appeal page."""

import base64
import io
import json
import re
import shutil
import tarfile

import archives
import numpy as np
import pytest
from chosen_results import FLOOR, REFERENCES, ordinary, row, write_results
from helpers import clip, distance, encoded, panning, upload
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from test_adapt import STATISTIC, draw

import nullsift
from nullsift import UsageError
from nullsift.detectors.synthetic import synthetic_picture
from nullsift.jobs.inputs.labels import read_verdicts
from nullsift.jobs.reports import previews
from nullsift.jobs.store.locations import locate

MARKUP = "<img src=nowhere onerror=document.title=1></script></template>"
AWKWARD_NAME = '<img src=x>, "größe".png'
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
EVIDENCE = {"evidence": [0.0] * 63 + [1.0], "evidence_box": [0.25, 0, 0.75, 1]}


def saved(file, seed, p_value=FLOOR, **columns):
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(content := encoded(synthetic_picture(seed, 320, 240), compress_level=1))
    return row(file, p_value, content, **columns)


def pictures_in(page):
    found = re.findall(r'src="data:image/jpeg;base64,([^"]+)"', page)
    return [Image.open(io.BytesIO(base64.b64decode(each))) for each in found]


def text_of(file):
    shown = re.sub(r"<style>.*</style>|<[^>]+>", "", file.read_text(), flags=re.DOTALL)
    return " ".join(shown.split())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A review whose queue has 30 pictures, the second of them three times."""
    folder = tmp_path_factory.mktemp("pages")
    names = [AWKWARD_NAME, *(f"{n}.png" for n in range(1, 30))]
    rows = [saved(folder / name, n, score=50.0 - n, **EVIDENCE) for n, name in enumerate(names)]
    rows += [saved(folder / f"repost-{n}.png", 1, score=48.9) for n in range(2)]
    rows += [saved(folder / "declared.png", 99, 0.5, provenance="ai_generated"), *ordinary(10)]
    columns = {"user": [f"u{n % 5}" for n in range(30)] + ["reposter"] * 13, MARKUP: [MARKUP] * 43}
    nullsift.review(write_results(folder / "scores", rows, columns), folder / "out", by="user")
    return folder


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser, folder):
    """Fails the test if the page logs an error or asks for anything."""
    with browser.new_context(viewport={"width": 1366, "height": 768}) as context:
        page, trouble, address = context.new_page(), [], (folder / "out" / "index.html").as_uri()
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("request", lambda request: trouble.append(request.url))
        page.goto(address)
        yield page
    assert set(trouble) == {address}


def downloaded(page, file):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download verdicts").click()
    download.value.save_as(file)
    return file


@pytest.mark.slow
def test_marks_by_key_and_click_survive_a_reload_and_download(page, folder, tmp_path):
    for key in "gruggzz":
        page.keyboard.press(key)
    page.locator("article").nth(5).get_by_role("button", name="Generated").click()
    page.get_by_role("button", name="Next").first.click()
    page.keyboard.press("Enter")
    expect(page.locator("article h3")).to_have_text("24.png")
    page.get_by_role("button", name="Real").dblclick()
    expect(page.locator("article h3")).to_have_text("25.png")

    page.reload()
    expect(page.locator("#progress")).to_have_text("5 of 30 marked")
    expect(page.locator("article h3")).to_have_text("3.png")
    file = downloaded(page, tmp_path / "verdicts.csv")
    expected = {AWKWARD_NAME: True, "1.png": False, "5.png": True, "24.png": False}
    assert read_verdicts(locate(file)) == {str(folder / n): fake for n, fake in expected.items()}
    assert f'"{folder}/2.png",unsure' in file.read_text()

    findings = nullsift.review(folder / "scores", tmp_path / "again", verdicts=file)
    assert (findings.verdicts.queue.pictures, findings.verdicts.queue.real) == (4, 2)


@pytest.mark.slow
def test_the_download_teaches_adapt_and_its_results_can_be_reviewed(browser, tmp_path):
    rng, scores, first = np.random.default_rng(3), tmp_path / "scores", tmp_path / "first"
    real = draw(rng, 900).drop(columns=["is_fake", "path"])
    calibration = archives.write_calibration(first, *archives.calibrated(STATISTIC, real))
    archives.write_results(scores, calibration, [files := draw(rng, 1200, 300)])
    queued = nullsift.review(scores, tmp_path / "out").queued

    is_fake = dict(zip(files["path"], files["is_fake"], strict=True))
    with browser.new_context() as context:
        page = context.new_page()
        page.goto((tmp_path / "out" / "index.html").as_uri())
        data = json.loads(page.locator("#data").text_content())
        keys = ["g" if is_fake[card["path"]] else "r" for card in data["cards"]]
        page.keyboard.type("".join(keys[:queued]))
        page.locator("[data-tab=ranking]").click()
        page.keyboard.type("".join(keys[queued:150]))
        page.locator("[aria-current=true] [data-mark=unsure]").click()
        page.reload()
        file = downloaded(page, tmp_path / "verdicts.csv")

    summary = nullsift.adapt(scores, tmp_path / "second", calibration=first, verdicts=file)
    assert summary.flags["fake"].images == keys[: max(150, queued)].count("g")
    assert (summary.unused_verdicts, summary.adapted_folds > 0) == (0, True)
    nullsift.rescore(scores, tmp_path / "again", calibration=tmp_path / "second")
    assert nullsift.review(tmp_path / "again", tmp_path / "out").queued > queued + 50


@pytest.mark.slow
def test_filters_lists_and_accounts(page):
    names = page.locator("article h3")
    expect(names).to_have_count(24)
    expect(page.locator("article").nth(1)).to_contain_text("3 copies")
    page.select_option("#column", label="user")
    page.select_option("#value", "u2")
    expect(names).to_have_text([f"{n}.png" for n in range(2, 30, 5)])
    page.keyboard.press("g")
    page.select_option("#mark", label="Not marked yet")
    expect(names).to_have_count(5)

    page.get_by_role("button", name="Accounts").click()
    page.locator("[data-account=reposter]").click()
    expect(names).to_have_text(["1.png"])
    page.get_by_role("button", name="Declared AI").click()
    expect(names).to_have_text(["declared.png"])
    page.keyboard.press("z")
    expect(page.locator("[aria-current=true] h3")).to_have_text("2.png")


@pytest.mark.slow
@pytest.mark.parametrize("width", [768, 1366])
def test_markup_stays_text_and_nothing_overflows(page, width):
    page.set_viewport_size({"width": width, "height": 900})
    for name in ("Grid", "One by one", "Accounts", "Summary", "Queue 30"):
        page.get_by_role("button", name=name).click()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    expect(page.locator("article h3")).to_have_text(AWKWARD_NAME)
    expect(page.locator("dd").last).to_have_text(MARKUP)
    expect(page.locator(".heat")).to_be_hidden()
    page.keyboard.press("h")
    picture, heat = (page.locator(each).bounding_box() for each in (".picture", ".heat"))
    assert heat["x"] - picture["x"] == pytest.approx(picture["width"] / 4, abs=1)


def test_a_file_that_is_gone_changed_or_damaged_is_not_shown(tmp_path):
    rows = [saved(tmp_path / f"{n}.png", n) for n in range(3)]
    (tmp_path / "0.png").unlink()
    changed = bytearray((tmp_path / "1.png").read_bytes())
    changed[-1] ^= 1
    (tmp_path / "1.png").write_bytes(changed)
    (tmp_path / "damaged.png").write_bytes(damaged := changed[:500])
    rows.insert(2, row(tmp_path / "damaged.png", FLOOR, damaged))
    rows = [each | {"window_start": None} for each in rows]
    *lacking, whole = previews.Previews().of(rows)
    assert lacking == [previews.MISSING, previews.CHANGED, previews.UNREADABLE]
    assert len(whole.frames) == 1


def test_a_copy_stands_in_for_a_file_that_is_gone(tmp_path):
    rows = [saved(tmp_path / "first.png", 0), saved(tmp_path / "second.png", 0)]
    (tmp_path / "first.png").unlink()
    nullsift.review(write_results(tmp_path / "scores", rows), tmp_path / "out")
    assert len(pictures_in((tmp_path / "out" / "index.html").read_text())) == 1


@pytest.mark.slow
def test_results_files_and_tar_members_in_s3(bucket, tmp_path):
    media = tmp_path / "media"
    rows = [saved(media / f"{n}.png", n) for n in range(3)]
    with tarfile.open(media / "shard.tar", "w") as shard:
        for name in ("1.png", "2.png"):
            shard.add(media / name, name)
    paths = [f"{bucket}/media/{name}" for name in ("0.png", "shard.tar/1.png", "shard.tar/2.png")]
    rows = [each | {"path": path} for each, path in zip(rows, paths, strict=True)]
    write_results(tmp_path / "scores", rows)
    upload(tmp_path, bucket)
    nullsift.review(f"{bucket}/scores", f"{bucket}/out")
    assert len(pictures_in(locate(f"{bucket}/out/index.html").read().decode())) == 3
    nullsift.explain(f"{bucket}/scores", paths[2], f"{bucket}/appeal.html")
    (shown,) = pictures_in(locate(f"{bucket}/appeal.html").read().decode())
    assert distance(shown, synthetic_picture(2, 320, 240)) < 8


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
