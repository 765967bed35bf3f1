"""Workflows. Each step is a run of a hidden job that holds the step's definition, so it is executed as any run is.

A step's job and run are locked before its workflow's run. So whatever goes from a workflow to its steps, or from the
last step to the workflow's job, takes a transaction of its own, which the workflow's `due_at` ensures.
"""
