"""What the commands that begin, end or mention holds share."""

from steadybeat.cli.holds.report import print_in_force as print_in_force
