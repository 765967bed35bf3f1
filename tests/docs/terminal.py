"""A shell that a test types into and reads from, as the reader of a page would."""

import os
import signal
import subprocess

from tests.support.waiting import wait_for

_DONE = "<done>"


class Terminal:
    """A command that fails ends the shell, which fails the next wait. The cluster kills what is left at the end."""

    def __init__(self, cluster, name):
        self._log_path = cluster.folder / f"{name}.log"
        self._commands_sent = 0
        self._first_line = 0
        with self._log_path.open("w") as log:
            self._shell = subprocess.Popen(
                ["bash", "-e"],
                env=cluster.env,
                cwd=cluster.folder,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                text=True,
                start_new_session=True,
                # Tests that were started in the background inherit an ignored SIGINT, which no shell can undo.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self._shell.log_path = self._log_path
        cluster.processes.append(self._shell)
        self.enter("trap : INT")  # As in an interactive shell, Ctrl-C stops only the command.

    def enter(self, commands):
        self.wait_until_idle()
        self._first_line = len(self._lines())
        self._commands_sent += 1
        print(f"{{\n{commands}\n}} </dev/null; echo '{_DONE}'", file=self._shell.stdin, flush=True)

    def press_ctrl_c(self):
        os.killpg(self._shell.pid, signal.SIGINT)
        self.wait_until_idle()

    def wait_until_idle(self):
        wait_for(lambda: self._lines().count(_DONE) == self._commands_sent)

    def output(self):
        """The lines since the last command was entered."""
        return self._lines()[self._first_line :]

    def _lines(self):
        assert self._shell.poll() is None, f"a command failed; see {self._log_path.name}"
        return self._log_path.read_text().split("\n")[:-1]
