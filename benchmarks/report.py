"""Measured figures, their targets, and their output as a Markdown table and a plot."""

from dataclasses import dataclass

HEADER = "| Measurement | Result | Target |\n|---|--:|---|"
CHARTS = {
    "10,000 due: ": "10,000 jobs due at once: seconds to the last message",
    "Recorded runs: ": "Recorded runs a second",
    "Recorded plain tasks: ": "Recorded plain Celery tasks a second",
    "10,000 parts: ": "A run of 10,000 parts: seconds",
    "A chain of 100 steps: ": "A chain of 100 steps: seconds",
    "A fan of 1,000 steps: ": "A fan of 1,000 steps with its join: seconds",
    "Enqueued one by one: ": "Runs enqueued a second, each committed",
    "Enqueued in bulk: ": "Runs enqueued a second, in bulk",
    "One claim at a time: ": "Enqueued runs done a second, one claim at a time",
    "100 to a claim: ": "Enqueued runs done a second, 100 to a claim",
}


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def is_met(self):
        is_too_high = self.at_most is not None and self.value > self.at_most
        is_too_low = self.at_least is not None and self.value < self.at_least
        return not (is_too_high or is_too_low)


def beat_memory(case, megabytes):
    return Figure(f"{case}: beat's memory", megabytes, "MB", at_most=150)


def slots_not_run(case, count):
    return Figure(f"{case}: slots not run", count, "", at_most=0)


def number(value):
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def row(figure):
    bounds = {"at most": figure.at_most, "at least": figure.at_least}
    target = "".join(f"{word} {number(bound)}" for word, bound in bounds.items() if bound is not None)
    return (
        f"| {figure.what} | {number(figure.value)} {figure.unit} | {target}{'' if figure.is_met else ' (**missed**)'} |"
    )


def plot(figures, path):
    import matplotlib.figure

    charts = {
        title: bars
        for prefix, title in CHARTS.items()
        if (bars := {each.what.removeprefix(prefix): each.value for each in figures if each.what.startswith(prefix)})
    }
    if not charts:
        return
    heights = [len(bars) + 0.5 for bars in charts.values()]
    page = matplotlib.figure.Figure(figsize=(10, 0.3 * sum(heights) + 0.5 * len(charts)), layout="constrained")
    for axes, (title, bars) in zip(
        page.subplots(len(charts), height_ratios=heights, squeeze=False)[:, 0], charts.items(), strict=True
    ):
        colours = ["#0f766e" if name.startswith("Steadybeat") else "#a8b0b8" for name in bars]
        axes.bar_label(axes.barh(list(bars), list(bars.values()), color=colours), map(number, bars.values()), padding=3)
        axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
        axes.invert_yaxis()
        axes.set_xticks([])
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        axes.margins(x=0.08)
    page.savefig(path, dpi=110)
