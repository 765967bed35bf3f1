"""Errors with which the ledger refuses a request. Their messages are written for users."""


class RefusedError(Exception):
    pass


class NotFoundError(RefusedError):
    pass


class StaleEditError(RefusedError):
    """Someone else changed the job since the editor read it."""
