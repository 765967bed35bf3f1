"""The keys of ping URLs: one for a job, random, shown once and stored hashed."""

import hashlib
import re
import uuid

from steadybeat.ledger import queries
from steadybeat.ledger.errors import NotAllowedError, RefusedError
from steadybeat.ledger.models import EVERYTHING, Job, PingKey, Scope
from steadybeat.ledger.transaction import Transaction, transaction

UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
"""A key has the form that clients of Healthchecks expect."""


class KeyExistsError(RefusedError):
    """Replacing a key silences whatever uses it, so that must be asked for."""


def create(
    name: str, *, actor: str, rotate: bool = False, key: str | None = None, administered: Scope = EVERYTHING
) -> str:
    """Returns the key, which cannot be retrieved later. `key` is one that scripts use already."""
    if key is not None and not UUID.fullmatch(key):
        raise RefusedError("a key must be a UUID, such as 123e4567-e89b-12d3-a456-426614174000")
    key = key.lower() if key else str(uuid.uuid4())
    with transaction() as txn:
        job = _lock(txn, name, administered)
        if not job.is_outside:
            raise RefusedError(f'"{job.name}" is not an outside job; only a job with "executor: external" reports')
        if job.retired_at:
            raise RefusedError(f'"{job.name}" is retired, so it takes no reports')
        if (earlier := of_job(job)) and not rotate:
            raise KeyExistsError(f'"{job.name}" has a ping URL, which cannot be shown again; rotate it for a new one')
        if PingKey.objects.filter(digest=digest_of(key)).exists():
            raise RefusedError("this key is in use already; each job needs a key of its own")
        PingKey.objects.filter(job_id=job.pk).delete()
        times = {"created_at": txn.now, "busy_until": txn.now}
        txn.add(PingKey, job_id=job.pk, digest=digest_of(key), created_by=actor[:255], **times)
        txn.audit(actor, "ping URL rotated" if earlier else "ping URL created", job)
    return key


def revoke(name: str, *, actor: str, administered: Scope = EVERYTHING) -> bool:
    """False if the job had no key."""
    with transaction() as txn:
        job = _lock(txn, name, administered)
        if had_key := bool(PingKey.objects.filter(job_id=job.pk).delete()[0]):
            txn.audit(actor, "ping URL revoked", job)
        return had_key


def of_job(job: Job) -> PingKey | None:
    return PingKey.objects.filter(job_id=job.pk).first()


def digest_of(key: str) -> str:
    # With 122 random bits there is nothing to guess, so a slow hash would only slow every report.
    return hashlib.sha256(key.lower().encode()).hexdigest()


def _lock(txn: Transaction, name: str, administered: Scope) -> Job:
    """The job may have moved to another team since the request was authorized."""
    job = txn.lock_job_named(queries.get_job(name).name)
    if not administered.includes(job):
        raise NotAllowedError(f'this needs the role admin for the job "{name}"')
    return job
