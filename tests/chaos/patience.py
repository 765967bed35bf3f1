import time


def came_true(condition, seconds, interval):
    """Like `wait_for`, but running out of time is for the checker to judge."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(interval)
    return True
