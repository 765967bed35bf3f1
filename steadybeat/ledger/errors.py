"""Why the ledger declines a request. Each message is fit to show to whoever asked."""


class RefusedError(Exception):
    pass


class NotFoundError(RefusedError):
    pass


class StaleEditError(RefusedError):
    """Someone else changed the job since the editor read it."""
