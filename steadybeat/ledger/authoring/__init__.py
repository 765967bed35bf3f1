"""Defines jobs for the console and the API, within what their author may do.

`editing` has the operations. Under the job's lock, it asks `teams` where the job may be, `holds` whether it may leave
its team or tags or be deleted, `names` whether a new job may have its name, `calls` what it may run, and `sharing`
which locks and events it may use.
"""
