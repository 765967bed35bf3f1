"""Visits the console's pages in process, and reads them as a person would."""

from html.parser import HTMLParser

from django.conf import settings
from django.contrib.auth import get_user_model
from django.test import Client, override_settings

from steadybeat.access import accounts, roles

PASSWORD = "a long enough password"


def quick_hashing():
    # An override would otherwise hide the settings module, by which the standalone app knows itself.
    return override_settings(
        SETTINGS_MODULE=settings.SETTINGS_MODULE, PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"]
    )


def account(name, role=None):
    with quick_hashing():
        if role:
            return accounts.create_user(name, PASSWORD, roles.Role[role.upper()])
        return get_user_model().objects.create_user(name, password=PASSWORD, is_staff=True)


def client_for(role=None, *, user=None, **options):
    """Logged in as a user who is named after the role."""
    client = Client(SERVER_NAME="localhost", **options)
    if user or role:
        client.force_login(user or account(role, role))
    return client


class Page(HTMLParser):
    """`text` is what is shown, and `form` what the page's fields would send."""

    def __init__(self, response, status=200):
        super().__init__()
        assert response.status_code == status, response.content.decode()[-3000:]
        self.html, self.tags, self.pieces, self.form = response.content.decode(), [], [], {}
        self._field = self._open = None
        self.feed(self.html)
        self.text = " ".join(" ".join(self.pieces).split())

    def link(self, **attributes):
        return next((attrs["href"] for _, attrs in self.tags if attrs.items() >= attributes.items()), None)

    def marked_fields(self):
        return {attrs["name"] for _, attrs in self.tags if attrs.get("aria-invalid") == "true"}

    def handle_starttag(self, tag, attrs):
        self._open, attrs = tag, dict(attrs)
        self.tags.append((tag, attrs))
        if tag in ("input", "select", "textarea") and "name" in attrs:
            self._field = attrs["name"]
            if tag == "input" and (attrs.get("type") not in ("checkbox", "radio") or "checked" in attrs):
                self.form[self._field] = attrs.get("value", "")
        elif tag == "option" and self._field and (self._field not in self.form or "selected" in attrs):
            self.form[self._field] = attrs["value"]

    def handle_endtag(self, tag):
        self._open = None

    def handle_data(self, data):
        if self._open == "textarea":
            self.form[self._field] = data.removeprefix("\n").replace("\n", "\r\n")
        else:
            self.pieces.append(data)
