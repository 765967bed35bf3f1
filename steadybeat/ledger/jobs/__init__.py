"""Stores job definitions.

`from_code` and `from_files` decide which jobs an origin has. `diff` compares such a set with the stored jobs, and
`saving` writes the result in one transaction, calling `definition` for each job. `authoring` calls `saving` for the
console, as do `from_application` for `save_job`, and `first_use` for `enqueue`.

`file_owners` tells job files apart. `channel_names` and `console_restrictions` validate jobs.
"""
