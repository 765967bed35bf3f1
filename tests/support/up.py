"""`steadybeat up` as a user runs it, and what it leaves behind."""

import re

import psutil

from steadybeat.cli.supervisor_guard import is_alive
from tests.support.servers import free_port
from tests.support.waiting import wait_for


def start_up(cluster, *arguments, env=None):
    # Tests that run side by side would all find the default port free.
    return cluster.spawn("-m", "steadybeat", "up", f"--port={free_port()}", *arguments, label="up", env=env)


def wait_for_line(process, pattern, count=1):
    """The matches of `pattern` in the process's output, once there are enough."""

    def matches():
        has_ended = process.poll() is not None
        found = re.findall(pattern, output := process.log_path.read_text())
        assert len(found) >= count or not has_ended, output
        return len(found) >= count and found

    return wait_for(matches)


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def survivors(processes):
    return [process for process in processes if is_alive(process)]
