"""Tests the whole close in one process: `pytest examples/month_end`."""

from pathlib import Path

import jobs

from steadybeat.testing import start_workflow


def test_only_the_tenant_that_failed_is_posted_again(tmp_path):
    (december := tmp_path / "2026-12").mkdir()
    (december / "bank.csv").write_text("acme,500\nglobex,700\n")
    (december / "globex.frozen").touch()

    file = Path(__file__).with_name("jobs.yaml")
    given = {"folder": tmp_path}
    with start_workflow(file, "close", executors=[jobs], parameters=given, scheduled_for="2026-12-31") as close:
        assert close.steps["post"].reason.startswith('1 of 2 parts failed. Failed items: "globex"')
        assert not (december / "locked").exists()

        (december / "globex.frozen").unlink()
        close.again()
        assert list(close.waiting) == ["signoff"]
        close.approve("signoff")

        assert close.result.status == "succeeded"
        assert close.steps["publish"].output["cents"] == 1200
    assert len((december / "journal.csv").read_text().splitlines()) == 2
