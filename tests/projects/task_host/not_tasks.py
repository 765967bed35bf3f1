"""No job may get this imported."""


def wipe():
    pass
