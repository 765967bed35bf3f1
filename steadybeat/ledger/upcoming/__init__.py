"""What will run in a window of time, and how much of it at once. It only reads. Start with `forecast`.

Times are moments, as in `schedules.wallclock`, since a forecast may handle a hundred thousand of them.
"""
