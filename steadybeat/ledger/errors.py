"""Errors with which the ledger refuses a request. Their messages are written for users."""


class RefusedError(Exception):
    """The request cannot be carried out, as when a job is retired. The message says why."""


class NotFoundError(RefusedError):
    """There is no such job or run. It is a RefusedError."""


class StaleEditError(RefusedError):
    """Someone else changed the job since the editor read it."""


class NotAllowedError(RefusedError):
    """The caller's role does not cover the request."""
