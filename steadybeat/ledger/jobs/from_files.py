"""Makes the stored jobs match job files, all or none."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from steadybeat.executors.jobs.files import FileProblem, JobFile
from steadybeat.executors.jobs.problems import InvalidJobError, Problem
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.jobs import file_owners, saving
from steadybeat.ledger.jobs.diff import Comparison, JobChange
from steadybeat.ledger.jobs.file_owners import Doubt, Ownership, Register
from steadybeat.ledger.models import Origin
from steadybeat.ledger.transaction import transaction


class Pruning(Enum):
    """Whether to retire the jobs that the files no longer hold, and what to do where that is in doubt."""

    NONE = auto()
    OR_REFUSE = auto()
    OR_WARN = auto()


@dataclass(frozen=True)
class Applied:
    changes: list[JobChange]
    warnings: list[str]


def apply(
    files: Sequence[JobFile],
    *,
    actor: str,
    pruning: Pruning,
    owner: str = "",
    dry_run: bool = False,
    modules: Sequence[str] = (),
) -> Applied:
    """Raises InvalidJobError with every problem of every file. Nothing is locked until all has been compared.

    `modules` are those that the user named beside the files, for the commands that a doubt suggests.
    """
    ownership, comparison = _compare(files, pruning, owner, modules)
    if not dry_run and (comparison.writes or comparison.surplus or ownership.register() != ownership.before):
        with transaction() as txn:
            marker = txn.lock_marker(file_owners.MARKER)
            if Register.model_validate(marker.value or {}).revision != ownership.before.revision:
                ownership, comparison = _compare(files, pruning, owner, modules)  # Another apply came in between.
            marker.value = ownership.register().model_dump() | {"revision": ownership.before.revision + 1}
            try:
                saving.write(txn, comparison, actor=actor)
            except InvalidJobError as error:
                raise InvalidJobError(_in_files(error.problems, files)) from None
    doubts = [] if pruning is Pruning.NONE else ownership.doubts
    warnings = [
        f"{doubt}, so nothing of that owner is retired. {_advice(doubt, modules, is_named=bool(owner))}"
        for doubt in doubts
    ]
    return Applied(list(comparison.changes.values()), warnings + _stored_unknown_channels(files, comparison))


def _compare(
    files: Sequence[JobFile], pruning: Pruning, owner: str, modules: Sequence[str]
) -> tuple[Ownership, Comparison]:
    prune = pruning is not Pruning.NONE
    ownership = Ownership(files, named=owner, prune=prune)
    specs_by_owner: defaultdict[str, list[JobSpec]] = defaultdict(list)
    for file in files:
        specs_by_owner[ownership.owners[file.path]] += file.specs
    # The sound jobs are compared even beside faulty ones, since the ledger may object to them too.
    comparison = Comparison(Origin.FILE)
    comparison.compare(specs_by_owner, prune=prune)
    if problems := [*(problem for file in files for problem in file.problems), *_in_files(comparison.problems, files)]:
        raise InvalidJobError(problems)
    if ownership.doubts and pruning is Pruning.OR_REFUSE and not owner:
        refusals = (f"{doubt}, so nothing was saved. {_advice(doubt, modules)}" for doubt in ownership.doubts)
        raise RefusedError("\n".join(refusals))
    return ownership, comparison


def _advice(doubt: Doubt, modules: Sequence[str], *, is_named: bool = False) -> str:
    earlier, own = shlex.quote(doubt.earlier_owner), shlex.quote(doubt.owner)
    path = shlex.join([*(module for module in modules if module.endswith(".py")), str(doubt.path)])
    # Such an owner may stand for several files.
    first = "" if doubt.earlier_location else "first apply any other file of that owner, then "
    if is_named:
        return f'To retire all that it has left, apply a file with "jobs: []", using --prune --owner {earlier}'
    return (
        f'If it is, {first}run "steadybeat apply --prune --owner {earlier} {path}". '
        f'If it is another file, run "steadybeat apply --prune --owner {own} {path}".'
    )


def _in_files(problems: Sequence[Problem], files: Sequence[JobFile]) -> list[FileProblem]:
    path_of = {spec.name: file.path for file in files for spec in file.specs} if problems else {}
    return [FileProblem(each.job, each.field, each.message, path_of[each.job]) for each in problems]


def _stored_unknown_channels(files: Sequence[JobFile], comparison: Comparison) -> list[str]:
    named = {name for file in files for spec in file.specs for name in spec.alerts.channels or ()}
    known = comparison.channels
    return [f"the default channels stand in, as {known.error_for(name)}" for name in known.unknown(sorted(named))]
