import base64
import html
import json
import pprint
import re
import shlex
from itertools import product
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

from steadybeat import Executor
from steadybeat.executors.builtin import Command
from steadybeat.executors.secrets import MASK, Masker
from steadybeat.testing import run_executor
from tests.support.bodies_in_process import Notes, execute

ESCAPES = [
    str,
    repr,
    ascii,
    json.dumps,
    lambda text: json.dumps(text, ensure_ascii=False).replace("/", "\\/"),
    lambda text: repr(text.encode()),
    lambda text: repr(f"'\"{text}"),
]
QUOTINGS = [
    shlex.quote,
    re.escape,
    html.escape,
    quote_plus,
    lambda text: quote(quote(text)),
    lambda text: text.replace("'", "'\\''"),
    lambda text: text.replace("'", "''").replace('"', '""'),
]
AWKWARD = "HEAD pä'ß\"\\€/😀\n\t$&%5C+\x7f\\TAIL"


def masker(secret):
    mask = Masker()
    mask.add(secret, "X")
    return mask


def assert_hidden(mask, text):
    masked = mask(text)
    assert MASK in masked, text
    assert not re.search("HEAD|TAIL", masked), text


def test_a_secret_is_masked_under_three_layers_of_escapes():
    mask = masker(AWKWARD.replace("\n", ""))
    for first, second, third in product(ESCAPES + QUOTINGS, ESCAPES, ESCAPES):
        assert_hidden(mask, third(second(first(AWKWARD.replace("\n", "")))))


@given(st.text(st.sampled_from(AWKWARD) | st.characters(codec="utf-8"), max_size=6))
def test_any_characters_are_found_however_they_are_escaped(middle):
    secret = f"HEAD{middle}TAIL"
    mask = masker(secret)
    for first, second in product(ESCAPES + QUOTINGS, (str, repr)):
        assert_hidden(mask, second(first(secret)))


@pytest.mark.parametrize("secret", ["hunter2", "pä?>~ßwörd???", "long-" * 30])
def test_encodings_are_masked_wherever_the_secret_starts(secret):
    mask = masker(secret)
    for user, encode in product(["", "a:", "an:", "ann:"], [base64.b64encode, base64.urlsafe_b64encode]):
        for charset in ("utf-8", "latin-1"):
            masked = mask(encode(f"{user}{secret}".encode(charset)).decode())
            assert re.fullmatch(r".{0,5}\*{8}", masked)
    assert set(mask(base64.encodebytes(secret.encode()).decode())) == {"*", "\n"}
    assert mask(secret.encode().hex()) == MASK


def test_a_basic_login_is_masked_however_short_its_password():
    assert masker("pw")("Basic YW5uOnB3, Basic YW5uOnh5, Basic needs") == f"Basic {MASK}, Basic YW5uOnh5, Basic needs"


def test_other_text_stays_as_it_is():
    text = "HEAD of a line, \\x41 %20 '' TAIL " + "\\" * 1000
    assert masker(AWKWARD)(text) == masker("\\€" * 40)(text) == text


def test_a_failure_and_a_shells_trace_show_no_secret(monkeypatch):
    class Failing(Executor):
        def do_execute(self, run):
            raise ValueError(repr(run.settings["token"].encode()))

    monkeypatch.setenv("STEADYBEAT_SECRET_X", AWKWARD)
    outcome = execute(Failing, {"token": "${secret:X}"})
    assert outcome.reason == f"ValueError: b'{MASK}'"
    execute(Command, {"shell": "#!/bin/bash -x\nprintf '%q\\n' ${secret:X}"}, notes := Notes())
    assert len(notes) >= 2
    assert not re.search("HEAD|TAIL", outcome.error + "".join(notes))


@pytest.mark.parametrize(
    ("secret", "revealing", "innocent"),
    [
        ("7", ["7", 7, 7.0, {"7": 1}, [[7]]], [17, 0.7, "page 7", "77"]),
        ("0815", ["0815", 815, "pin=0815"], [8150, "108150"]),
        ("4815", [4815, "a/4815?"], [14815, 0.4815, "6ba7b810-9dad-4815-80b4-00c04fd430c8"]),
        ("true", ["true", {"a": "is true"}], [True, "construed"]),
        ("hunter2", ["-phunter2", {"hunter2": None}, "YW5uOmh1bnRlcjI="], ["hunter", "hunter3"]),
        ('p"ä', ['p"ä', "key%3Dp%22%C3%A4"], ["pä"]),
    ],
)
def test_a_short_secret_is_found_in_an_item_but_not_by_chance(secret, revealing, innocent):
    mask = masker(secret)
    assert [item for item in revealing + innocent if mask.reference_revealed_by(json.dumps(item))] == revealing


def test_the_value_of_a_secret_field_is_refused_as_an_item():
    class Passing(Executor):
        type = "passing"

        class Settings(BaseModel):
            pin: SecretStr

        def do_execute(self, run):
            run.map("pages", ["fine", run.settings.pin.get_secret_value()])

        def pages(self, run, item):
            pass

    assert 'item 1 of "pages" holds the value of settings.pin' in run_executor(Passing, {"pin": "abc"}).reason


@pytest.mark.parametrize("width", [30, 40, 60])
@pytest.mark.parametrize("wrap", [lambda text: text, lambda text: {"key": text, "z": 1}, lambda text: [[text]]])
def test_the_pieces_that_pprint_makes_of_a_passphrase_are_masked(width, wrap):
    words = ["correctly", "horse's-mane", "batteries", "stapled\\up", "tröubador", 'say"cheese', "finishing"]
    secret = " ".join(words[:4]) + "\n" + " ".join(words[4:])
    (mask := Masker()).add(secret)
    text = pprint.pformat(wrap(secret), width=width)
    assert "\n" in text
    for masked in (mask(text), "".join(map(mask, text.splitlines()))):
        assert [word for word in words if word[:5] in masked] == []
    innocent = "the batteries work {'part': 'batteries', 'more':\n 'other words'}"
    assert mask(innocent) == innocent
