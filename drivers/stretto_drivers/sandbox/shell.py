"""Shell commands under bubblewrap, in one folder that they may change."""

import contextlib
import functools
import os
import select
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from stretto_drivers.sandbox.base import CodeFault, Job
from stretto_drivers.sandbox.jail import jail, try_out

MAX_PROCESSES = 256
MAX_COMMAND_BYTES = 100_000  # Linux takes no argument of more than 128 KiB
SHARED_BYTES = 16 * 2**20  # of /dev/shm, without which multiprocessing has no locks
LOOK_EVERY = 0.1  # seconds between looks at what a command uses, unless they take long

_INSTEAD = "give the WorkspaceTool shell=False"
_PROGRAMS = ("/usr/local/bin", "/usr/bin", "/bin")
_THEIR_FILES = (
    *("/usr/libexec", "/usr/share", "/usr/include", "/usr/local/lib", "/usr/local/share"),
    *("/etc/alternatives", "/etc/fonts", "/etc/ld.so.cache"),
)


@functools.cache
def check_shell() -> None:
    """Raises ConfigError if no command can start here."""
    with tempfile.TemporaryDirectory() as folder:
        try_out(_command_line("true", Path(folder), "/trial", 2**30, 1), _INSTEAD)


def run_command(
    command: str, folder: Path, inside: str, job: Job, file_bytes: int, check: Callable[[], None]
) -> int:
    """Its exit status. It finds the folder at `inside`, and no process of it outlives the call.

    `check` is called now and then, and stops it by raising. Raises `CodeFault` if it passes a limit of the job's.
    """
    check_shell()
    line = _command_line(command, folder, inside, job.memory_mb * 2**20, file_bytes)
    with subprocess.Popen(
        line, env={}, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        try:
            _watch(process, job, check)
        finally:
            _stop(process)
    return process.returncode


def _command_line(command: str, folder: Path, inside: str, memory_bytes: int, file_bytes: int) -> list[str]:
    pythons = [os.path.join(prefix, "bin") for prefix in (sys.prefix, sys.base_prefix)]
    python = (
        *pythons,
        os.path.dirname(os.path.realpath(sys.executable)),
        os.path.join(sys.prefix, "pyvenv.cfg"),
    )
    variables = {
        "PATH": ":".join([pythons[0], *_PROGRAMS]),
        "LANG": "C.UTF-8",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
    }
    options = [
        # When process 1 ends, the kernel ends all the others before bwrap hears of it.
        *("--as-pid-1", "--bind", str(folder), inside, "--chdir", inside),
        *("--size", str(SHARED_BYTES), "--tmpfs", "/dev/shm"),
        *(word for name, value in variables.items() for word in ("--setenv", name, value)),
    ]
    limits = (f"--data={memory_bytes}", f"--fsize={file_bytes}", f"--nproc={8 * MAX_PROCESSES}", "--core=0")
    shell = shutil.which("bash", path=":".join(_PROGRAMS)) or "/bin/sh"
    start = jail((*_PROGRAMS, *_THEIR_FILES, *python), options, _INSTEAD)
    return [*start, "prlimit", *limits, shell, "-c", command]


def _watch(process: "subprocess.Popen[bytes]", job: Job, check: Callable[[], None]) -> None:
    assert process.stdout
    poller, output = select.poll(), process.stdout.fileno()
    poller.register(output, select.POLLIN)
    deadline, look = time.monotonic() + job.seconds, time.monotonic() + LOOK_EVERY
    while True:
        if poller.poll(1000 * LOOK_EVERY):
            if data := os.read(output, 2**16):
                job.write(data)
            else:
                with contextlib.suppress(subprocess.TimeoutExpired):  # it may only have closed its output
                    process.wait(LOOK_EVERY)
                    return
        job.abort.check()
        if (now := time.monotonic()) > deadline:
            raise CodeFault(f"the command timed out after {job.seconds:g} s, and was stopped.")
        if now > look:
            _check_processes(process, job)
            check()
            look = time.monotonic() + max(LOOK_EVERY, 4 * (time.monotonic() - now))


def _check_processes(process: "subprocess.Popen[bytes]", job: Job) -> None:
    found, memory = psutil.Process(process.pid).children(recursive=True), 0
    if len(found) > MAX_PROCESSES:
        raise CodeFault(f"the command started more than {MAX_PROCESSES} processes, and was stopped.")
    for each in found:
        with contextlib.suppress(psutil.Error):
            memory += each.memory_info().rss
    if memory > job.memory_mb * 2**20:
        raise job.out_of_memory()


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """Killing bwrap itself would leave the command a moment in which to change the folder."""
    while process.poll() is None:
        with contextlib.suppress(psutil.Error, subprocess.TimeoutExpired):
            for first in psutil.Process(process.pid).children():
                first.kill()
            process.wait(LOOK_EVERY)
