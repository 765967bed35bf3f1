"""Beats that run another scheduler: the stock one, or a project's own subclass."""
