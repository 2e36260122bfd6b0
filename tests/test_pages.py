"""The review page in a real browser, and the pictures on it."""

import json
import shutil
import tarfile

import archives
import numpy as np
import pytest
from chosen_results import EVIDENCE, FLOOR, ordinary, pictures_in, row, saved, write_results
from helpers import distance, upload
from playwright.sync_api import expect, sync_playwright
from test_adapt import STATISTIC, draw

import nullsift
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
    *lacking, whole = previews.Previews().of([each | {"window_start": None} for each in rows])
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
