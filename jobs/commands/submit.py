"""`nullsift submit`: any command as a Ray job."""

import asyncio
import logging
import os
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from nullsift.detectors.errors import NullsiftError, UsageError
from nullsift.jobs.engine.console import console

COMMANDS = ("score", "rescore", "calibrate", "pairs", "train", "evaluate", "review", "adapt")


def submit(address: str, command: Sequence[str]) -> int:
    """Send this package and the command, follow the log, and return the job's exit status.

    Nothing of the environment is sent, since Ray shows a job's to everyone who can list jobs.
    """
    arguments = list(command[1:] if command[0] == "nullsift" else command)
    _check(address, arguments)
    if os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH"):
        os.environ.setdefault("RAY_AUTH_MODE", "token")
    for overriding in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
        os.environ.pop(overriding, None)  # Ray would prefer these to the address given.

    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    logging.disable(logging.INFO)
    try:
        client = JobSubmissionClient(address)
        with tempfile.TemporaryDirectory() as upload:
            shutil.copytree(
                str(files("nullsift")),
                Path(upload, "nullsift"),
                ignore=shutil.ignore_patterns("__pycache__"),
            )
            entrypoint = shlex.join(["python", "-m", "nullsift", *arguments])
            job = client.submit_job(entrypoint=entrypoint, runtime_env={"working_dir": upload})
        console.print(
            f"Submitted {job}. It goes on if you leave; `ray job stop {job}` ends it.",
            soft_wrap=True,
        )
        asyncio.run(_follow(client, job))
        while not (info := client.get_job_info(job)).status.is_terminal():
            time.sleep(1)
    except AuthenticationError as error:
        raise NullsiftError(
            f"{address} refused the token: set RAY_AUTH_TOKEN to the cluster's"
        ) from error
    except (OSError, RuntimeError) as error:
        raise NullsiftError(f"the Jobs API at {address} failed: {error}") from error
    if info.status == "SUCCEEDED":
        return 0
    console.print(
        f"{job} ended as {info.status}. {(info.message or '').partition(', last available')[0]}",
        soft_wrap=True,
    )
    return 2 if info.driver_exit_code == 2 else 1


def _check(address: str, arguments: list[str]) -> None:
    url = urlsplit(address)
    if url.scheme not in ("http", "https") or url.username or url.password:
        raise UsageError("the address is http(s)://HOST:PORT, and the token goes in RAY_AUTH_TOKEN")
    if not arguments or arguments[0] not in COMMANDS:
        raise UsageError(f"after --, give one of {', '.join(COMMANDS)}")
    words = [word for argument in arguments for word in argument.split("=", 1)]
    if any(
        flag == "--out" and not path.startswith(("/", "s3://")) for flag, path in pairwise(words)
    ):
        raise UsageError(
            "--out must be s3:// or an absolute path: a job's own folder is deleted after it"
        )


async def _follow(client: Any, job: str) -> None:
    async for text in client.tail_job_logs(job):
        sys.stdout.write(text)
        sys.stdout.flush()
