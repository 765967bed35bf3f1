"""Who defines a job."""

from dataclasses import dataclass

from steadybeat.ledger.models import EVERYTHING, Scope


@dataclass(frozen=True)
class Author:
    """By default, a global admin."""

    actor: str
    sees: Scope = EVERYTHING
    administers: Scope = EVERYTHING

    @property
    def is_global(self) -> bool:
        return self.administers.is_everything

    @property
    def is_held_to_names(self) -> bool:
        return self.administers.names is not None

    @property
    def teams(self) -> list[str]:
        """Those in which it may create jobs. Empty for a global admin, who may name any."""
        return [] if self.is_held_to_names else sorted(self.administers.teams or ())
