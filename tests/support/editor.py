"""Sends the job editor's form back as a browser would."""

from datetime import timedelta

from pydantic import BaseModel, Secret, SecretStr

from steadybeat import Executor
from tests.support import engine
from tests.support.console import Page


class Account(BaseModel):
    user: str
    password: SecretStr


class Mailing(Executor):
    type = "mailing"

    class Settings(BaseModel):
        subject: str = "News"
        to: list[str] = []
        wait: timedelta = timedelta(seconds=90)
        key: SecretStr | None = None
        ports: list[int] = []
        pins: list[Secret[int]] = []
        accounts: list[Account] = []

    def execute(self, run): ...


def edit_path(name="job"):
    return f"/jobs/{engine.job(name).pk}/edit/"


def save(client, path, changes, *, form=None, status=302):
    response = client.post(path, (form or Page(client.get(path)).form) | changes)
    page = Page(response, status)
    return None if status == 302 else page
