import psutil


def is_gone(pid):
    """A zombie counts: where nothing reaps orphans, it stays for ever."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
