"""The command line. Each command imports its job only when it runs, so that the rest stay quick."""

import os
import signal
import sys
from typing import Annotated, Any

import typer
from typer import Argument, Option

import nullsift
from nullsift.detectors.backbones import Precision
from nullsift.detectors.errors import NullsiftError, UsageError
from nullsift.detectors.statistics import allow_modules
from nullsift.jobs.engine.console import console
from nullsift.jobs.engine.stages import Resources
from nullsift.jobs.reports import terminal

app = typer.Typer(
    help=nullsift.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Input = Annotated[
    str, Argument(help="A file, a folder, an s3:// prefix, or a CSV or Parquet manifest.")
]
Out = Annotated[str, Option(help="The folder to write, local or s3://.")]
CalibrationFolder = Annotated[
    str | None, Option(help="A folder from `calibrate`.", show_default="built-in")
]
# Takes effect through its callback, before the command runs.
AllowModule = Annotated[
    list[str] | None,
    Option(
        help="A module with your own statistic, which the calibration may import. May be repeated.",
        callback=allow_modules,
    ),
]
Alpha = Annotated[float, Option(help="The share of real files that may be flagged.")]
Confidence = Annotated[
    float | None,
    Option(help="Flag fewer, so that the rate is under alpha this surely, not just on average."),
]
Preset = Annotated[str | None, Option(help="Named settings.")]
Config = Annotated[str | None, Option(help="Settings from a TOML file.")]
BackboneName = Annotated[str | None, Option(help="A hub id or a folder.")]
PrecisionOption = Annotated[
    Precision, Option(help="auto is bf16 where the hardware is fast at it.")
]
BatchSize = Annotated[
    int | None, Option(help="Images per call of a model.", show_default="by device")
]
DecodeSeconds = Annotated[int, Option(help="A file that takes longer to decode is an error row.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"nullsift {nullsift.__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


@app.command()
def score(
    input: Input,
    out: Out,
    calibration: CalibrationFolder = None,
    alpha: Alpha = 0.01,
    confidence: Confidence = None,
    prune: Annotated[
        bool, Option("--prune", help="Remove the rows of paths that this input does not name.")
    ] = False,
    measurements: Annotated[
        bool, Option(help="Keep what the models measured, for `rescore`, `adapt` and moved files.")
    ] = True,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only count the files and estimate the time.")
    ] = False,
    precision: PrecisionOption = "auto",
    batch_size: BatchSize = None,
    decode_seconds: DecodeSeconds = 120,
    allow_module: AllowModule = None,
) -> None:
    """Write a p-value for every file. Run it again to continue, or to add new files."""
    from nullsift.jobs.commands.score import estimate

    resources = Resources(precision, batch_size, decode_seconds)
    shared = dict[str, Any](
        calibration=calibration, alpha=alpha, confidence=confidence, resources=resources
    )
    if dry_run:
        terminal.show_estimate(estimate(input, out, prune=prune, **shared))
    else:
        summary = nullsift.score(input, out, prune=prune, measurements=measurements, **shared)
        terminal.show_scores(summary, out)


@app.command()
def rescore(
    results: Annotated[str, Argument(help="A folder from `score`.")],
    out: Out,
    calibration: Annotated[
        str | None, Option(help="A folder from `calibrate` or `adapt`.", show_default="as before")
    ] = None,
    alpha: Annotated[
        float | None,
        Option(help="The share of real files that may be flagged.", show_default="as before"),
    ] = None,
    confidence: Confidence = None,
    allow_module: AllowModule = None,
) -> None:
    """Rank stored results again, with no media and no model."""
    summary = nullsift.rescore(
        results, out, calibration=calibration, alpha=alpha, confidence=confidence
    )
    terminal.show_scores(summary, out)


@app.command()
def calibrate(
    input: Input,
    out: Out,
    preset: Preset = None,
    config: Config = None,
    backbone: BackboneName = None,
    statistic: Annotated[
        list[str] | None,
        Option(help="Such as rigid:0.05 or column:vendor:high. May be repeated."),
    ] = None,
    model: Annotated[
        list[str] | None, Option(help="A folder from `train`, or built-in. May be repeated.")
    ] = None,
    aggregate: Annotated[str | None, Option(help="stouffer, min-p or mean.")] = None,
    segment_by: Annotated[
        str | None, Option(help="auto, size, compression, none, or a manifest column.")
    ] = None,
    gate: Annotated[
        bool, Option(help="Let a model stop early on pictures that look plainly real.")
    ] = True,
    precision: PrecisionOption = "auto",
    batch_size: BatchSize = None,
    decode_seconds: DecodeSeconds = 120,
) -> None:
    """Make a reference from files known to be real.

    --statistic and --model replace the built-in detector. To add to it, give --model built-in too.
    """
    calibration = nullsift.calibrate(
        input,
        out,
        preset=preset,
        config=config,
        backbone=backbone,
        statistics=statistic,
        models=model,
        aggregate=aggregate,
        segment_by=segment_by,
        gate=gate,
        resources=Resources(precision, batch_size, decode_seconds),
    )
    terminal.show_calibration(calibration, out)


@app.command()
def pairs(
    input: Input,
    out: Out,
    vae: Annotated[
        str, Option(help="A diffusers autoencoder: a hub id or a folder.")
    ] = "stabilityai/sd-vae-ft-mse",
    unused: Annotated[float, Option(help="The share of photos left for `calibrate`.")] = 0.5,
) -> None:
    """Turn real photos into aligned real and generated pairs to train on."""
    terminal.show_pairs(nullsift.pairs(input, out, vae=vae, unused=unused), input, out)


@app.command()
def train(
    inputs: Annotated[
        list[str], Argument(help="Pairs, labelled manifests, or folders with real/ and fake/.")
    ],
    out: Out,
    method: Annotated[str | None, Option(help="probe or mlorc.", show_default="probe")] = None,
    preset: Preset = None,
    config: Config = None,
    backbone: BackboneName = None,
    met: Annotated[
        bool | None, Option(help="Modulated energy training. Off gives plain LoRC.")
    ] = None,
    workers: Annotated[
        int | None, Option(help="Training workers.", show_default="one per GPU")
    ] = None,
) -> None:
    """Learn a statistic from real and generated files."""
    model = nullsift.train(
        inputs,
        out,
        method=method,
        preset=preset,
        config=config,
        backbone=backbone,
        met=met,
        workers=workers,
    )
    terminal.show_model(model, out)


@app.command()
def evaluate(
    input: Input,
    out: Out,
    calibration: CalibrationFolder = None,
    alpha: Alpha = 0.01,
    degrade: Annotated[
        bool, Option("--degrade", help="Also score each file under every degradation.")
    ] = False,
    precision: PrecisionOption = "auto",
    allow_module: AllowModule = None,
) -> None:
    """Measure accuracy on labelled files, or check on real ones that a calibration still holds."""
    report = nullsift.evaluate(
        input,
        out,
        calibration=calibration,
        alpha=alpha,
        degrade=degrade,
        resources=Resources(precision),
    )
    terminal.show_evaluation(report, out)


@app.command()
def review(
    results: Annotated[list[str], Argument(help="Folders from `score`, of one calibration.")],
    out: Out,
    fdr: Annotated[float, Option(help="The share of the queue that may be false flags.")] = 0.05,
    by: Annotated[
        str | None, Option(help="Also rank the accounts in this manifest column.")
    ] = None,
    verdicts: Annotated[
        str | None, Option(help="Reviewers' verdicts, to set beside the promised rate.")
    ] = None,
    limit: Annotated[int, Option(help="How many pictures the pages show.")] = 1000,
    reviewers: Annotated[int, Option(help="Deal the pictures among this many pages.")] = 1,
) -> None:
    """Make a queue with a controlled false-discovery rate, and a page on which to judge it."""
    findings = nullsift.review(
        results, out, fdr=fdr, by=by, verdicts=verdicts, limit=limit, reviewers=reviewers
    )
    terminal.show_review(findings, out)


@app.command()
def explain(
    results: Annotated[str, Argument(help="A folder from `score`.")],
    path: Annotated[str, Argument(help="The file, as the results name it.")],
    out: Annotated[str, Option(help="The .html file to write, local or s3://.")],
) -> None:
    """Write a page about one file's result, fit to send to its uploader."""
    terminal.show_appeal(nullsift.explain(results, path, out), out)


@app.command()
def adapt(
    results: Annotated[str, Argument(help="A folder from `score` or `rescore`.")],
    out: Out,
    calibration: Annotated[
        str | None, Option(help="The one that scored the results.", show_default="built-in")
    ] = None,
    verdicts: Annotated[
        str | None, Option(help="Reviewers' verdicts: a manifest, or a folder of them.")
    ] = None,
    allow_module: AllowModule = None,
) -> None:
    """Learn from verdicts and stored features, and write a calibration that keeps the rate."""
    summary = nullsift.adapt(results, out, calibration=calibration, verdicts=verdicts)
    terminal.show_adaptation(summary, results, out)


@app.command()
def submit(
    command: Annotated[list[str], Argument(help="After --, a nullsift command and its arguments.")],
    address: Annotated[str, Option(help="The cluster's dashboard, such as http://127.0.0.1:8265.")],
) -> None:
    """Run a command as a Ray job, follow its log, and pass on its exit status."""
    from nullsift.jobs.commands.submit import submit as submit_job

    raise typer.Exit(submit_job(address, command))


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # A scheduler's stop then frees the output and ends Ray, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except NullsiftError as error:
        console.print(f"Error: {error}", soft_wrap=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)
