"""Text is found in any case and composition, alike on every database."""

# ruff: noqa: RUF001

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadybeat.ledger import paging, queries
from steadybeat.ledger.models import EVERYTHING, Job
from steadybeat.ledger.search.phrases import Phrase, fold
from tests.support import engine

APART = unicodedata.normalize("NFD", "Café Noël")
NAMES = ["ОТЧЁТ", "École", "Maßstab", "STRASSE", "İzmir", "ISPARTA", "ΟΔΟΣ", APART, "100%_[a]*?^\\", "ﬁle", "𐐀"]
SEARCHES = {
    "отчёт": ["ОТЧЁТ"],
    "éCOLE": ["École"],
    "e\u0301cole": ["École"],
    "ecole": [],
    "MASSSTAB": ["Maßstab"],
    "mas": ["Maßstab"],
    "straße": ["STRASSE"],
    "izmir": ["İzmir"],
    "ısparta": ["ISPARTA"],
    "οδος": ["ΟΔΟΣ"],
    "οδοσ": ["ΟΔΟΣ"],
    "NOËL café": [APART],
    "cafe": [],
    "FILE": ["ﬁle"],
    "𐐨": ["𐐀"],
    **{sign: ["100%_[a]*?^\\"] for sign in ("%", "_", "[A]", "]", "*?", "^", "\\")},
    **{text: [] for text in (".", "1_0", "(?i)", "\0", "\ud800", "s" * 255)},
}


@pytest.mark.every_database
def test_jobs_are_found_by_name_or_description_in_any_case(db):
    for name in NAMES:
        engine.define(name)

    def found(column):
        return {text: [getattr(job, column) for job in queries.jobs(EVERYTHING, search=text)] for text in SEARCHES}

    assert found("name") == SEARCHES
    for job in Job.objects.all():
        Job.objects.filter(pk=job.pk).update(name=f"#{'#' * NAMES.index(job.name)}", description=job.name)
    assert found("description") == SEARCHES


@pytest.mark.every_database
def test_a_search_pages_alike_through_near_and_far_matches(db, monkeypatch):
    for name in ("a", "B й", "c", "d", "e Й", "F й", "g"):
        engine.define(name)
    rows = paging.searched(queries.jobs(EVERYTHING, search="й"), "name")
    in_order = list(queries.jobs(EVERYTHING, search="й").order_by("name"))
    for nearby in (1, 100):
        monkeypatch.setattr(paging, "NEARBY", nearby)
        assert paging.read_page(rows, "name", 2) == (in_order[:2], True)
        assert paging.read_page(rows, "name", 2, start=in_order[1].name) == (in_order[2:], False)
        assert paging.read_page(rows, "name", 1, start=in_order[2].name, backward=True) == (in_order[1:2], True)


@given(st.text("sSßẞiIİıσςΣfﬁéÉёЁǆǅᾳΑếỆ한", min_size=1, max_size=5), st.sampled_from(["NFC", "NFD"]))
def test_a_phrase_matches_all_that_folds_as_it_does(text, form):
    for change in (str, str.upper, str.lower, str.casefold):
        other = unicodedata.normalize(form, change(text))
        assert fold(other) == fold(text)
        if "s" * 6 not in fold(text):
            assert Phrase(text).search(other)
            assert Phrase(other).search(text)
