"""What the console shows of workflows, and what can be done to them there."""

import re

import pytest
from django.contrib.auth.models import Group
from django.db import connection
from django.test.utils import CaptureQueriesContext

from steadybeat.ledger import operations
from steadybeat.ledger.models import Change, Run, Status
from tests.support import engine
from tests.support.console import Page, account, client_for

CLOSE = {"load": {}, "post": {"after": "load"}, "publish": {"after": "post"}}
SIGNED = {"signoff": {"approval": "finance", "timeout": "8h"}, "publish": {"after": "signoff"}}
MARKUP = "<img src=x>\"'"


def define(graph, name="close", **policies):
    steps = {key: ({} if "approval" in step else {"executor": "noop"}) | step for key, step in graph.items()}
    return engine.define(name, executor=None, steps=steps, **policies)


def start(graph, name="close", **policies):
    define(graph, name, **policies)
    return engine.start_workflow(engine.run_now(name))


def finish(run, *names, status=Status.SUCCEEDED, reason=""):
    for name in names:
        engine.execute(engine.steps(run)[name], status, reason=reason)
    return run


def failed_close():
    return finish(finish(start(CLOSE), "load"), "post", status=Status.FAILED, reason="no ledger")


def show(client, run, **query):
    return Page(client.get(f"/runs/{run.id}/", query))


def nodes(page):
    """What the graph says of each step, and where that leads."""
    found = re.findall(r'(?s)<a id="node-\d+"[^>]* href="([^"]*)"[^>]*><title>([^\n<]*)(.*?)</title>', page.html)
    return {name: (" | ".join(text.split("\n")[1:]), link) for link, name, text in found}


def cells(page):
    titles = [attrs["title"] for tag, attrs in page.tags if tag == "a" and attrs.get("class", "").startswith("cell")]
    return [(title.split(" · ")[0], *title.split(" · ")[2:]) for title in titles]


def repeat(client, run, **form):
    """Returns the new attempt, once a worker has started it."""
    address = client.post(f"/runs/{run.id}/again/", form)["Location"]
    return engine.start_workflow(Run.objects.get(pk=address.split("/")[2]))


def test_the_graph_says_how_each_step_is_and_leads_to_its_run(clock):
    run = finish(start(CLOSE), "load")
    engine.claim(engine.steps(run)["post"])
    Run.objects.filter(status="running", trigger="step").update(
        levels=[{"name": "tenant", "total": 200, "succeeded": 136, "failed": 1}], attempt=2
    )
    clock.advance(seconds=90)
    engine.renew_leases()
    page = show(client_for("viewer"), run)
    assert nodes(page) == {
        "load": ("Succeeded · 0ms", f"/runs/{engine.steps(run)['load'].id}/"),
        "post": (
            "Running · 1m 30s | Attempt 2 · 136 of 200 parts | After load",
            f"/runs/{engine.steps(run)['post'].id}/",
        ),
        "publish": ("Pending | Waits for post | After post", f"/runs/{run.id}/#step-2"),
    }
    assert "1 of 3 steps have ended" in page.text


def test_the_count_of_ended_steps_agrees_with_the_list_after_again(db):
    run = finish(start(CLOSE | {"unlock": {"after": "publish", "run_if": "always"}}), "load")
    finish(finish(run, "post", status=Status.FAILED), "unlock")
    client = client_for("operator")
    page = show(client, repeat(client, run))
    succeeded = sum(text.startswith("Succeeded") for text, _ in nodes(page).values())
    assert f"{succeeded} of 4 steps have ended" in page.text


def test_the_list_of_steps_is_filtered_and_paged(db):
    run = start({f"s{number}": {} for number in range(60)} | {"join": {"after": ["s0", "s59"]}})
    finish(run, "s55", status=Status.FAILED, reason="no ledger")
    client = client_for("viewer")

    def rows(**query):
        return [attrs["id"] for tag, attrs in show(client, run, **query).tags if tag == "tr" and "id" in attrs]

    assert (len(rows()), len(rows(after=50)), rows(status="failed")) == (50, 11, ["step-55"])
    assert nodes(show(client, run))["join"][1] == "?after=50#step-60"
    assert rows(after="9" * 5000) == rows(after="\0") == rows()


def test_again_carries_what_succeeded_and_a_steps_page_acts_on_its_workflow(db):
    run = failed_close()
    client = client_for("operator")
    post = engine.steps(run)["post"]
    page = show(client, post)
    assert (page.link(id="workflow"), "close/post" in page.text) == (f"/runs/{run.id}/", True)
    assert [attrs["formaction"] for _, attrs in page.tags if attrs.get("id") == "again"] == [f"/runs/{run.id}/again/"]

    second = repeat(client, post)
    assert (second.attempt, "Carried over" in nodes(show(client, second))["load"][0]) == (2, True)
    assert f'href="/runs/{engine.steps(second)["post"].id}/"' in show(client, post).html
    page = show(client, run)
    assert (page.link(id="repeat"), re.search("/again/|/mark/", page.html)) == (f"/runs/{second.id}/", None)
    assert Change.objects.latest("id").actor == "console:operator"


@pytest.mark.parametrize(
    ("form", "queued"), [({"from_step": "post"}, "post"), ({"everything": "yes"}, "load")], ids=["from", "all"]
)
def test_steps_that_succeeded_are_repeated_on_request(db, form, queued):
    run = finish(start(CLOSE), *CLOSE)
    client = client_for("operator")
    [(name, value)] = form.items()
    [button] = [
        attrs for _, attrs in show(client, run).tags if (attrs.get("name"), attrs.get("value")) == (name, value)
    ]
    assert "again" in button["data-confirm"]
    statuses = engine.step_statuses(repeat(client, run, **form))
    assert [name for name, status in statuses.items() if status == "queued"] == [queued]


def test_an_unknown_step_is_named_and_nothing_is_started(db):
    run = failed_close()
    client = client_for("operator")
    for path, form in (("again/", {"from_step": "pots"}), ("mark/?step=pots", {"note": "x"})):
        assert 'did you mean "post"' in Page(client.post(f"/runs/{run.id}/{path}", form, follow=True)).text
    assert len(engine.runs("close")) == 1


def test_marking_needs_a_note_and_lets_the_workflow_go_on(db):
    run = failed_close()
    client = client_for("operator")
    address = f"/runs/{run.id}/mark/?step=post"
    assert f'href="{address}"' in show(client, run).html
    assert "step=load" not in show(client, run).html
    assert Page(client.post(address, {"note": " "}), 400).marked_fields() == {"note"}
    assert "Marked “post” as succeeded" in Page(client.post(address, {"note": "by hand"}, follow=True)).text
    second = engine.start_workflow(engine.runs("close")[-1])
    assert engine.step_statuses(second) == {"load": "succeeded", "post": "succeeded", "publish": "queued"}
    assert "by hand" in nodes(show(client, second))["post"][0]
    assert "by hand" in Page(client.get("/activity/")).text


@pytest.mark.parametrize(("typed", "output"), [('{\r\n"rows": "é"}', {"rows": "é"}), ("0", 0), (" \r\n", None)])
def test_a_marked_step_has_the_output_that_was_typed(db, typed, output):
    run = start(CLOSE)
    client_for("operator").post(f"/runs/{run.id}/mark/?step=load", {"note": "by hand", "output": typed})
    load = engine.steps(run)["load"]
    assert (load.status, load.output) == ("succeeded", output)


def test_a_bad_output_marks_nothing_and_loses_nothing_typed(db):
    run = failed_close()
    client = client_for("operator")
    for typed, error in (
        ("\r\n{rows: 3}", "is not JSON: key must be a string at line 2 column 2"),
        ("NaN", "is not JSON"),
        (f"</textarea>{MARKUP}", "is not JSON"),
        (f'"{"x" * 300_000}"', "over the limit of 256 KB"),
    ):
        form = {"note": "by hand", "output": typed}
        page = Page(client.post(f"/runs/{run.id}/mark/?step=post", form), 400)
        assert (page.marked_fields(), error in page.text) == ({"output"}, True)
        assert page.form["note"] == "by hand"
        assert page.form["output"].replace("\r", "") == typed.replace("\r", "")
    assert len(engine.runs("close")) == 1


def test_marking_asks_first_if_the_job_has_changed(db):
    run = failed_close()
    define(CLOSE | {"load": {"executor": "probe"}}, settings={"gate": "bank"})
    client = client_for("operator")
    address = f"/runs/{run.id}/mark/?step=post"
    page = Page(client.post(address, {"note": "by hand", "output": "[3]"}), 409)
    mistyped = Page(client.post(address, page.form | {"output": "[3"}), 400)
    assert (mistyped.form["version"], len(engine.runs("close"))) == (page.form["version"], 1)
    assert (client.post(address, page.form).status_code, len(engine.runs("close"))) == (302, 2)
    assert engine.steps(engine.start_workflow(engine.runs("close")[-1]))["post"].output == [3]


def test_a_run_whose_parts_are_kept_says_that_only_the_failed_ones_are_repeated(db):
    engine.define()
    engine.execute(run := engine.run_now(), Status.FAILED)
    Run.objects.update(levels=[{"name": "tenant", "total": 2, "succeeded": 1, "failed": 1}])
    client = client_for("operator")
    assert "only the parts" not in show(client, run).text
    Run.objects.update(mapping={"executor": "noop", "output": None})
    assert re.search("Run failed parts again.*Run everything again.*only the parts", show(client, run).text)


def test_nothing_is_offered_to_a_viewer_nor_repeated_while_the_workflow_runs(db):
    for role, run in (("viewer", failed_close()), ("operator", finish(start(CLOSE), "load"))):
        client = client_for(role)
        for each in (run, *engine.steps(run).values()):
            assert not re.search("/again/|/mark/" if role == "viewer" else "/again/", show(client, each).html)


@pytest.mark.parametrize(("answer", "status"), [("approve", "succeeded"), ("refuse", "failed")])
def test_only_a_member_of_the_group_answers_an_approval(db, answer, status):
    run = start(SIGNED)
    ann = account("ann", "viewer")
    ann.groups.add(Group.objects.get_or_create(name="finance")[0])
    member = client_for(user=ann)
    admin = client_for("admin")
    for path in ("/", "/approvals/"):
        assert re.search(f'href="/runs/{run.id}/">close/signoff', Page(member.get(path)).html)
    for each in (run, engine.steps(run)["signoff"]):
        assert ['value="approve"' in show(client, each).html for client in (member, admin)] == [True, False]

    form = {"step": "signoff", "answer": answer, "note": "checked"}
    admin.post(f"/runs/{run.id}/answer/", form)
    member.post(f"/runs/{run.id}/answer/", form | {"answer": ""})
    assert nodes(show(member, run))["signoff"][0].startswith("Needs approval")
    member.post(f"/runs/{run.id}/answer/", form)
    assert engine.step_statuses(run)["signoff"] == status
    assert "checked" in Page(member.get("/activity/")).text
    assert "close/signoff" not in Page(member.get("/approvals/")).text


@pytest.mark.every_database
def test_the_grid_copes_with_steps_that_came_and_went(clock):
    client = client_for("viewer")
    job = define(CLOSE)
    page = Page(client.get(f"/jobs/{job.pk}/"))
    assert (list(nodes(page)), cells(page)) == (list(CLOSE), [])

    failed_close()
    start({"load": {}, "check": {"after": "load"}})
    page = Page(client.get(f"/jobs/{job.pk}/"))
    assert cells(page) == [
        ("load", "Succeeded", "0ms"),
        ("load", "Queued"),
        ("check", "Pending"),
        ("post", "Failed", "0ms"),
        ("publish", "Skipped"),
    ]
    assert "check Removed post Removed publish" in page.text
    assert cells(Page(client.get(f"/jobs/{job.pk}/?status=failed"))) == [("post", "Failed", "0ms")]


def test_a_large_workflow_shows_a_late_failure_first_and_its_graph_can_be_fitted(db):
    run = finish(start({f"s{number}": {} for number in range(51)}), "s50", status=Status.FAILED)
    client = client_for("viewer")
    page = Page(client.get(f"/jobs/{run.job_id}/"))
    assert [cell[0] for cell in cells(page)[:3]] == ["s50", "s0", "s1"]
    assert re.search("failed come first.*Fit to view", page.text)
    assert cells(Page(client.get(f"/jobs/{run.job_id}/?after=50"))) == [("s49", "Queued")]


def test_the_grid_is_one_stop_for_tab_at_its_newest_run(db):
    failed_close()
    run = failed_close()
    page = Page(client_for("viewer").get(f"/jobs/{run.job_id}/"))
    links = re.findall("<a [^>]*>", page.html.partition('class="step-grid"')[2].partition("</table>")[0])
    [stop] = [link for link in links if 'tabindex="-1"' not in link]
    assert f"/runs/{run.id}/" in stop
    assert not re.search("failed come first|Fit to view", page.text)


def test_a_step_whose_parts_failed_counts_them_once(db):
    run = finish(start(CLOSE), "load", status=Status.FAILED, reason="1 of 2 parts failed")
    Run.objects.filter(trigger="step").update(levels=[{"name": "tenant", "total": 2, "succeeded": 1, "failed": 1}])
    assert nodes(show(client_for("viewer"), run))["load"][0].endswith("| 1 of 2 parts failed")


def test_the_number_of_queries_does_not_grow_with_steps_or_runs(db):
    client = client_for("admin")

    def counts(run):
        found = []
        for path in ("/", f"/runs/{run.id}/", f"/jobs/{run.job_id}/"):
            with CaptureQueriesContext(connection) as queries:
                Page(client.get(path))
            found.append(len(queries))
        return found

    failed_close()
    start(CLOSE, overlap="allow")
    few = counts(start(CLOSE | SIGNED, overlap="allow"))
    for _ in range(3):
        run = start(CLOSE | SIGNED | {f"s{number}": {} for number in range(20)}, overlap="allow")
    assert counts(run) == few


def test_no_page_shows_a_hidden_job_or_a_secret_or_has_a_dead_link(db):
    engine.define("close")
    secret = {"executor": "celery:shop.bill", "settings": {"kwargs": {"password": "hunter2"}}, "after": "load"}
    graph = {"load": {"locks": ["books"]}, "other": {"locks": ["books"]}, "post": {}, "bill": secret} | SIGNED
    operations.cancel(start(graph).id, actor="test")
    run = start(graph, overlap="allow")
    finish(run, "post", status=Status.FAILED, reason=MARKUP)
    engine.claim(engine.steps(run)["load"])
    engine.claim(engine.steps(run)["other"])
    thanks = engine.define("thanks", "after close")
    client = client_for("admin")
    assert f'href="/jobs/{run.job_id}/">After' in Page(client.get(f"/jobs/{thanks.pk}/")).html
    seen = set()
    ahead = {"/"}
    while ahead:
        seen.add(path := ahead.pop())
        page = Page(client.get(path))
        assert "builtin:w" not in page.text, path
        assert not re.search(r"close/\w+\t|close/\w+\\t|hunter2|<img", page.html), path
        links = {attrs.get("href", "").partition("#")[0] for tag, attrs in page.tags if tag == "a"}
        ahead |= {link for link in links if link.startswith("/") and not re.search(r"api/|/log/|new/", link)} - seen
    assert f"/runs/{engine.steps(run)['other'].id}/" in seen


def test_a_steps_name_stays_text(db):
    run = finish(start({MARKUP: {}, "next": {"after": MARKUP}}), MARKUP, status=Status.FAILED, reason=MARKUP)
    client = client_for("admin")
    mark = next(attrs["href"] for _, attrs in show(client, run).tags if "/mark/" in attrs.get("href", ""))
    for path in (f"/runs/{run.id}/", f"/runs/{engine.steps(run)[MARKUP].id}/", f"/jobs/{run.job_id}/", mark):
        page = Page(client.get(path))
        assert MARKUP in page.text
        assert not [tag for tag, attrs in page.tags if tag == "img" or "style" in attrs or "'" in "".join(attrs)]


def test_the_steps_of_a_deleted_workflow_are_gone(db):
    step = engine.steps(failed_close())["post"]
    operations.delete("close", actor="test")
    assert "was deleted" in Page(client_for("viewer").get(f"/runs/{step.id}/"), 404).text


def test_again_from_a_step_asks_first_if_the_steps_have_changed(db):
    run = failed_close()
    define(CLOSE | {"load": {"executor": "probe"}})
    client = client_for("operator")
    page = Page(client.post(f"/runs/{run.id}/again/", {"from_step": "load"}))
    assert ("Changed: steps.load" in page.text, len(engine.runs("close"))) == (True, 1)
    assert engine.step_statuses(repeat(client, run, **page.form)) == {"load": "queued"}
