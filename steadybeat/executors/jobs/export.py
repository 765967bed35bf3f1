"""Writes jobs as YAML that parses back to the same definitions, except that secrets are left out."""

from typing import Any

import yaml

from steadybeat.executors.jobs.schema import untyped_value
from steadybeat.executors.jobs.spec import JobSpec

WITHHELD = "(not exported)"
"""The placeholder for a secret in an export. Applying a file that contains it keeps the stored value."""


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if untyped_value(text) == text else "'"
        if "\n" in text:
            # After a block scalar that ends in blank lines, the emitter would write a document end marker.
            style = "|" if text.strip() and text.removesuffix("\n") == text.rstrip() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def job_as_yaml(spec: JobSpec) -> str:
    """One item of the `jobs` list."""
    return as_yaml([spec.as_shown(WITHHELD)])


def as_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**6)
