"""Masking secret settings for display, and restoring them in an edit."""

import pytest

from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.jobs.redaction import mask_secrets
from steadybeat.executors.jobs.restoring.restorer import restore_secrets
from steadybeat.executors.secrets import MASK


def test_untyped_settings_hide_what_looks_secret_and_get_it_back():
    harmless = {
        "max_tokens": 5,
        "author": "ann",
        "use_password": True,
        "token": "Bearer ${secret:TOKEN}",
        "urls": ["https://${secret:TOKEN}@host", "amqp://ann:${secret:WORD}@host", "http://host:80/a@b?page=2"],
    }
    secret = {
        "headers": {"Authorization": "Basic s3cret", "X-Api-Key": "s3cret"},
        "credentials": {"pin": ["s3cret"]},
        "args": ["redis://:s3cret@s3cret@host/0", "https://host/?a=1&access_token=s3cret&b=2"],
    }
    shown = mask_secrets("noop", harmless | secret)
    assert "s3cret" not in str(shown)
    assert shown.items() >= harmless.items()
    assert shown["args"] == [f"redis://:{MASK}@host/0", f"https://host/?a=1&access_token={MASK}&b=2"]
    assert restore_secrets("noop", shown, harmless | secret) == harmless | secret
    assert mask_secrets("not loaded", {"any": "value"}) == {"any": MASK}


def test_hidden_secrets_do_not_follow_an_edit_to_another_server():
    stored = {"url": "https://billing.example/close", "password": "hunter2"}
    shown = mask_secrets("noop", stored)
    assert restore_secrets("noop", shown | {"url": "https://billing.example/open"}, stored)["password"] == "hunter2"
    with pytest.raises(InvalidJobError, match="enter the secret again"):
        restore_secrets("noop", shown | {"url": "https://billing.example@elsewhere.example/close"}, stored)
