"""Every private or version-bound name of Celery, kombu, billiard and Flower.

Each module's `check` runs at start-up, and refuses a release that lacks one of these names with an error that says
which. The modules look a name up only when it is used, so that a project's other processes load with any release.
"""


def check() -> None:
    """For beat, workers and `steadybeat check`. Flower is checked separately, because importing it is slow."""
    from steadybeat.tasks.compat import billiard, celery, kombu, pools, publishing

    for library in (billiard, kombu, celery, pools, publishing):
        library.check()
