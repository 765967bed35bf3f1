"""Sends the walk's requests, and takes back whatever each has changed."""

import json
import re
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlencode

from django.contrib.sessions.models import Session
from django.db import connection, transaction
from django.test import Client

from steadybeat.access import accounts, tokens
from steadybeat.access.models import Token
from steadybeat.ledger.db import database
from tests.support.console import account, client_for
from tests.support.walk.addresses import API
from tests.support.walk.worlds import PLANTED, TEAM

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_RANDOM = re.compile(r"\b(?:[A-Za-z0-9]{32}){1,2}\b|expires=[^;]*")
_NEW_NUMBER = re.compile(r'(?:(?<=Location: /jobs/)|(?<="id": ))\d+')
_NOT_COMPARED = ("Expires", "Content-Length")


class Answer(NamedTuple):
    status: int
    text: str
    """The headers, the body and any notice that is left for the next page."""
    changed: set[str]
    """The rows that the request has added, altered or removed."""


class Walker:
    def __init__(self, name, client):
        self.name, self.client = name, client

    @classmethod
    def user(cls, name, global_role=None, **team_roles):
        user = account(name, global_role and global_role.word)
        for team, role in team_roles.items():
            accounts.set_role(name, role, team=team, actor="test")
        accounts.add_to_group(name, TEAM, actor="test")
        return cls(name, client_for(user=user))

    @classmethod
    def token(cls, name, role, **held_to):
        secret = tokens.create(name, role, actor="test", **held_to)
        Token.objects.update(last_used_at=database.now())
        return cls(name, Client(SERVER_NAME="localhost", headers={"Authorization": f"Bearer {secret}"}))

    def send(self, ask, rows_before):
        cookies = {name: each.value for name, each in self.client.cookies.items()}
        writes = []

        def note_writes(execute, sql, *rest):
            if re.match(r"\s*(INSERT|UPDATE|DELETE|WITH)", sql) and Session._meta.db_table not in sql:
                writes.append(sql)
            return execute(sql, *rest)

        with undone(), connection.execute_wrapper(note_writes):
            response = self._request(ask)
            headers = [f"{name}: {value}" for name, value in response.items() if name not in _NOT_COMPARED]
            notices = self.client.session.get("steadybeat_notices") if response.status_code == 302 else ""
            text = "\n".join([*headers, str(response.cookies), str(notices), response.content.decode()])
            changed = all_rows() ^ rows_before if writes else set()
        self.client.cookies.clear()
        self.client.cookies.load(cookies)
        return Answer(response.status_code, text, changed)

    def _request(self, ask):
        if ask.method == "GET":
            return self.client.get(ask.path, ask.data)
        data = dict(ask.data)
        path = f"{ask.path}?{urlencode(data.pop('?', {}))}"
        if ask.path.startswith(f"/{API}"):
            return self.client.generic(ask.method, path, json.dumps(data) if data else "", "application/json")
        return self.client.post(path, data)


@contextmanager
def undone():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


def all_rows():
    rows = set()
    with connection.cursor() as cursor:
        for table in set(connection.introspection.table_names()) - {Session._meta.db_table, "django_migrations"}:
            cursor.execute(f"SELECT * FROM {connection.ops.quote_name(table)}")
            rows |= {f"{table} {row}" for row in cursor.fetchall()}
    return rows


def planted_in(text):
    return {word.lower() for word in PLANTED.findall(text)}


def comparable(answer, known_ids):
    """Without what is random: CSRF tokens, the keys of forms, and the ids of what the request has made."""
    text = _UUID.sub(lambda found: found[0] if found[0] in known_ids else "ID", _RANDOM.sub("RANDOM", answer.text))
    return f"{answer.status}\n" + (_NEW_NUMBER.sub("ID", text) if answer.changed else text)
