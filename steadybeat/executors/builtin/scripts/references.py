"""The variable that replaces a secret reference in a script, and the error for a reference that is unsafe."""

from steadybeat.executors.secrets import REFERENCE


class UnsafeReferenceError(ValueError):
    pass


def variable_for(secret: str) -> str:
    return f"JOB_SECRET_{secret}"


def refuse_references(text: str, place: str) -> None:
    if reference := REFERENCE.search(text):
        name = reference[1] if reference[1].isidentifier() else "SECRET"
        raise UnsafeReferenceError(
            f"{reference[0]} is {place}, where its value could run as code; "
            f'write env: {{{name}: "{reference[0]}"}}, and have that code read the variable {name}'
        )
