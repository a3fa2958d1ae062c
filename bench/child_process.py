"""Processes that run side by side, and that end, with all their workers, when they are given up."""

import asyncio
import os
import re
import signal
import tempfile
from contextlib import suppress
from typing import IO

from fresh_process import Command

# Python's tracebacks and quench's messages both give the cause on such a line.
CAUSE = re.compile(r"^(?:error|[\w.]*(?:Error|Exception|Failed)): .*", re.MULTILINE)
LONGEST_CAUSE = 300


class ChildError(Exception):
    def __init__(self, status: int, log: str) -> None:
        causes = CAUSE.findall(log)
        ending = f"signal {-status}" if status < 0 else f"exit status {status}"
        super().__init__(causes[-1][:LONGEST_CAUSE] if causes else ending)
        self.log = log


class Child:
    def __init__(self, process: asyncio.subprocess.Process, log: IO[bytes]) -> None:
        self._process = process
        self._log = log

    @classmethod
    async def start(cls, command: Command, niceness: int = 0) -> "Child":
        log = tempfile.TemporaryFile()  # noqa: SIM115
        process = await asyncio.create_subprocess_exec(
            *("nice", "-n", str(niceness), *command),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
            preexec_fn=os.setpgrp,
        )
        return cls(process, log)

    def write_line(self, line: str) -> None:
        assert self._process.stdin is not None
        self._process.stdin.write(f"{line}\n".encode())

    async def read_line(self) -> str:
        assert self._process.stdout is not None
        if line := await self._process.stdout.readline():
            return line.decode()
        raise await self._error()

    async def output(self) -> str:
        """All that it writes until it ends."""
        output, _ = await self._process.communicate()
        if self._process.returncode != 0:
            raise await self._error()
        return output.decode()

    async def stop(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        await self._process.wait()
        self._log.close()

    async def _error(self) -> ChildError:
        status = await self._process.wait()
        self._log.seek(0)
        return ChildError(status, self._log.read().decode(errors="replace"))


async def output_of(command: Command) -> str:
    child = await Child.start(command)
    try:
        return await child.output()
    finally:
        await child.stop()
