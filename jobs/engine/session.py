"""Connecting to Ray, or starting one that stays on this machine."""

import gc
import logging
import os
import secrets
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from nullsift.detectors.errors import NullsiftError

NO_REPORTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_PROMETHEUS_HOST": "DISABLED",
}
# Each pool would otherwise print a harmless error about constructor arguments.
QUIET = {"RAY_BACKEND_LOG_LEVEL": "fatal", "RAY_DATA_DISABLE_PROGRESS_BARS": "1"}
PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Listen on loopback only, on Linux too.
    # Ray would save a token in the user's home. It reads this once per process.
    "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
}
# Decoded pixels fill whatever room there is, so give them only what keeps the models fed.
OBJECT_STORE_BYTES_PER_CPU = 192 * 2**20
MAX_OBJECT_STORE_BYTES = 8 * 2**30
RAY_DATA_THREADS = "iter_threaded", "StreamingExecutor", "ray-data"
THREAD_SECONDS = 10
CONTINUE = "Committed rows are kept, and the same command continues."


def has_cluster() -> bool:
    ray = sys.modules.get("ray")
    return bool(os.environ.get("RAY_ADDRESS") or (ray and ray.is_initialized()))


@contextmanager
def ray_session() -> Iterator[bool]:
    """Use the caller's Ray, or the one at `RAY_ADDRESS`, or one of our own for the duration.

    Gives whether it is our own.
    """
    embedded = not has_cluster()
    with patch.dict(os.environ, QUIET | (NO_REPORTS | PRIVATE if embedded else {})):
        with _muted():
            import ray

        if ray.is_initialized():
            with _naming_logs():
                yield False
            return
        with (
            tempfile.TemporaryDirectory(prefix="nullsift-home-") as private_home,
            warnings.catch_warnings(),
            # Ray would report each task that a stopped pipeline leaves unfinished.
            patch("ray._private.worker.print_to_stdstream"),
            ExitStack() as after_shutdown,
        ):
            warnings.filterwarnings("ignore", module=r"ray\.")
            try:
                with _muted():
                    if embedded:
                        _start_embedded(private_home)
                    else:
                        ray.init(log_to_driver=False, logging_level=logging.CRITICAL)
                _silence_logs()
                after_shutdown.enter_context(_last_words())
                with _naming_logs():
                    yield embedded
            finally:
                _let_go_of_ray()
                ray.shutdown(wait_for_processes=embedded)


def _let_go_of_ray() -> None:
    """Ray ends the process without a word if another thread touches it while it shuts down.

    A pipeline that stopped early leaves such threads, and references that any thread may collect.
    """
    for thread in threading.enumerate():
        if thread.name.startswith(RAY_DATA_THREADS):
            thread.join(THREAD_SECONDS)
    gc.collect()


def _start_embedded(private_home: str) -> None:
    import ray
    from ray._private import ray_constants, utils

    # A head asks the clouds' metadata addresses where it runs, unless its home has this file.
    Path(private_home, "ray_bootstrap_config.yaml").write_text("{}")
    real_home = str(Path.home())
    wanted = OBJECT_STORE_BYTES_PER_CPU * max(2, utils.get_num_cpus())
    environment = {"HOME": private_home, "PYTHONPATH": os.pathsep.join(sys.path)}
    # The constant is patched too, since a caller may have imported Ray before us.
    with (
        patch.dict(os.environ, environment),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        ray.init(
            "local",
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.CRITICAL,
            # Ray counts Apple's GPU, on which no model here runs.
            num_gpus=0 if sys.platform == "darwin" else None,
            object_store_memory=min(wanted, MAX_OBJECT_STORE_BYTES),
            runtime_env={"env_vars": {"HOME": real_home}},
        )


@contextmanager
def _muted() -> Iterator[None]:
    """Ray's C++ core announces its log level straight to the file descriptor."""
    with open(os.dup(2), "w") as original, open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 2)


def _silence_logs() -> None:
    """They stay in Ray's own log folder."""
    for name in ("ray", "ray.data"):
        for handler in logging.getLogger(name).handlers:
            if type(handler).__name__ != "SessionFileHandler":
                handler.setLevel(logging.CRITICAL + 1)


def _log_folder() -> str:
    from ray._private import worker

    return str(worker._global_node.get_logs_dir_path())


@contextmanager
def _naming_logs() -> Iterator[None]:
    from ray.exceptions import RayError

    logs = _log_folder()
    try:
        with _own_errors():
            yield
    except RayError as error:
        cause = getattr(error, "cause", None)
        text = f"{type(cause).__name__}: {cause}" if cause else str(error)
        first_line = text.strip().partition("\n")[0]
        raise NullsiftError(
            f"a worker failed ({first_line}). Ray's logs are in {logs}. {CONTINUE}"
        ) from error


@contextmanager
def _last_words() -> Iterator[None]:
    """When its node dies, Ray ends this process at once. So a child stands by to say so."""
    words = f"Error: the job was killed, or Ray died. Ray's logs are in {_log_folder()}. {CONTINUE}"
    command = ["sh", "-c", 'read _ || printf "%s\\n" "$0" >&2', words]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as child:
        try:
            yield
        finally:
            child.communicate(b"\n")


@contextmanager
def _own_errors() -> Iterator[None]:
    """Take one of our errors out of the wrappers in which it left a worker."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, NullsiftError) and not hasattr(cause, "cause"):
                raise cause from None
            cause = getattr(cause, "cause", None) or cause.__cause__
        raise
