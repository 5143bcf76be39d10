"""Runs programs, and measures them."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


class BenchError(Exception):
    """A failure that ends the run with a message instead of a traceback."""


@dataclass(frozen=True)
class Usage:
    """What a whole process took, with the children that it waited for."""

    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def script(name: str) -> str:
    """The path of one of `programs/`."""
    return str(Path(__file__).parent / "programs" / f"{name}.py")


def python_with(requirements: str, cache: Path) -> str:
    """An interpreter with the packages of scripts/requirements/NAME.txt, as `./x` installs them."""
    install = 'source "$ROOT/scripts/install.sh"; install_python "$0" >&2; echo "$PYTHON"'
    folders = {"ROOT": str(Path(__file__).parents[1]), "CACHE": str(cache)}
    return output_of(["bash", "-ec", install, requirements], env={**os.environ, **folders})


def output_of(command: Sequence[str | Path], **options: Any) -> str:
    """Runs a command that must succeed. The options are those of `subprocess.run`."""
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if done.returncode != 0:
        raise BenchError(f"{Path(command[0]).name} failed:\n{done.stderr}")
    return str(done.stdout).strip()


def measure(
    command: Sequence[str], folder: Path, variables: Mapping[str, str], expected_status: int
) -> Usage:
    """Runs a command in `folder`, which is also its home, so that no user's settings reach it.

    Linux counts the parent's memory toward a child's peak, so the harness must stay small.
    """
    environment = {"PATH": os.defpath, "HOME": str(folder), "TMPDIR": str(folder), **variables}
    log = folder / "output.log"
    # Otherwise this turn would pay for writing out what the one before left in the page cache.
    os.sync()
    with log.open("w") as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        try:
            _, status, used = os.wait4(process.pid, 0)
        except BaseException:
            process.kill()
            process.wait()
            raise
        wall_seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != expected_status:
        tail = log.read_text(errors="replace")[-4000:]
        raise BenchError(f"its status was {process.returncode}, not {expected_status}:\n{tail}")
    peak_bytes = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Usage(wall_seconds, used.ru_utime + used.ru_stime, peak_bytes / 1e6)
