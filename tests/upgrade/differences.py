"""Compares what a later version shows with what the release showed."""


def differences(was, now, where):
    """One line for each. A later version may add keys."""
    if isinstance(was, dict) and isinstance(now, dict):
        was, now = _apart_from_the_date(was), _apart_from_the_date(now)
        for key, value in was.items():
            if key in now:
                yield from differences(value, now[key], f"{where} > {key}")
            else:
                yield f"{where} > {key}: was {value!r}, and is gone"
    elif isinstance(was, list) and isinstance(now, list):
        if len(was) != len(now):
            yield f"{where}: listed {[*map(_label, was)]}, and now lists {[*map(_label, now)]}"
            return
        for before, after in zip(was, now, strict=True):
            yield from differences(before, after, f"{where} > [{_label(before)}]")
    elif was != now:
        yield f"{where}: was {was!r}, and is now {now!r}"


def _apart_from_the_date(shown):
    """A fixture's times are moved to the present. The calendar does not move with them, and midnight may pass."""
    if not {"today", "yesterday", "schedule"} <= shown.keys():
        return shown
    shown = dict(shown)
    today, yesterday = shown.pop("today"), shown.pop("yesterday")
    shown["today and yesterday"] = {key: count + yesterday[key] for key, count in today.items()}
    if "next_slots" in shown and not shown["schedule"].startswith("every "):
        shown["next_slots"] = len(shown["next_slots"])
    return shown


def _label(item):
    if not isinstance(item, dict):
        return item
    return " ".join(str(item[key]) for key in ("name", "job", "item", "action", "status", "id") if item.get(key))
