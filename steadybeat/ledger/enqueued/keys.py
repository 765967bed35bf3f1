"""A run stores its key as text. Until it ends it also has the key's digest, by which it is found."""

import hashlib
import uuid

from steadybeat.executors.text import storable_text


def as_stored(key: str) -> str:
    """A key with characters that databases reject ends in a hash, so that it stays distinct from all others."""
    if (text := storable_text(key)) == key:
        return key
    return f"{text} {_hash(key).hex()}"


def digest_of(job_id: int, key: str) -> uuid.UUID:
    """The same for a key as it was given and as it is stored."""
    # Marked as version 4, since MariaDB's UUID type rejects some other bit patterns.
    return uuid.UUID(bytes=_hash(f"{job_id}:{as_stored(key)}"), version=4)


def _hash(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()
