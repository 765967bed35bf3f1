"""A zone in the schedule, `H` and `clock_change` in the editor."""

from tests.support import engine
from tests.support.console import Page
from tests.support.editor import edit_path, save

TOKYO = "CRON_TZ=Asia/Tokyo 0 9 * * *"


def preview(client, path, typed):
    return Page(client.post(f"{path}preview/", typed)).text


def test_pasted_zone_replaces_the_stored_one_but_not_a_typed_one(client):
    engine.define(timezone="Europe/Paris")
    assert "09:00:00 JST" in preview(client, edit_path(), {"schedule": TOKYO, "timezone": "Europe/Paris"})
    assert "remove one of the two" in preview(client, edit_path(), {"schedule": TOKYO, "timezone": "UTC"})
    save(client, edit_path(), {"schedule": TOKYO})
    assert (engine.job().schedule, engine.job().timezone) == ("0 9 * * *", "Asia/Tokyo")


def test_rule_is_previewed_saved_and_removed(client, clock):
    clock.set("2027-03-27 12:00")
    engine.define(schedule="30 2 * * *", timezone="Europe/Berlin")
    typed = {"schedule": "30 2 * * *", "timezone": "Europe/Berlin", "clock_change.gap": "skip"}
    assert "Mar 28" not in preview(client, edit_path(), typed)
    assert "Mar 28" in preview(client, edit_path(), typed | {"clock_change.gap": ""})
    save(client, edit_path(), typed)
    assert engine.job().next_run_at.day == 29
    assert Page(client.get(edit_path())).form["clock_change.gap"] == "skip"
    save(client, edit_path(), {"clock_change.gap": ""})
    assert (engine.job().next_run_at.day, engine.job().policy_json) == (28, "{}")


def test_preview_of_a_hash_asks_for_the_name(client):
    assert "only an example" in preview(client, "/jobs/new/", {"schedule": "H H * * *"})
    named = preview(client, "/jobs/new/", {"schedule": "H H * * *", "name": "job"})
    assert named.startswith(engine.define(schedule="H H * * *").timetable.describe() + " ")
