"""Turns a command's output into lines of its run's log, in bounded memory."""

import codecs
import re
from collections import deque

from steadybeat.executors.context import RunContext

LINE_LIMIT = 8 * 1024
TAIL_LINES = 20
_LINE_ENDS = re.compile(r"[\r\n]+")


class Transcript:
    def __init__(self, run: RunContext) -> None:
        self.tail: deque[str] = deque(maxlen=TAIL_LINES)
        self._run = run
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""

    def write(self, chunk: bytes) -> None:
        # Masked before it is cut into lines, since half a secret matches nothing.
        *lines, rest = _LINE_ENDS.split(self._run.mask(self._unfinished + self._decoder.decode(chunk)))
        ready = max(len(rest) - self._run.mask.longest, 0) // LINE_LIMIT * LINE_LIMIT
        self._unfinished = rest[ready:]
        for line in (*lines, rest[:ready]):
            self._note(line)

    def close(self) -> None:
        self._note(self._unfinished + self._decoder.decode(b"", final=True))

    def _note(self, line: str) -> None:
        for at in range(0, len(line), LINE_LIMIT):
            self.tail.append(line[at : at + LINE_LIMIT])
            self._run.note(self.tail[-1])
