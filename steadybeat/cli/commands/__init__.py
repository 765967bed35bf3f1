"""One module for each command, named after it, with a click command called `command`.

`--help` imports them all without settings, so they import models only inside their functions.
"""
