"""Reports a command's start and end to an outside job's address. The address is a secret, so no message quotes it."""

import threading
import time
import urllib.request
import uuid
from http.client import HTTPException, InvalidURL
from typing import NamedTuple
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit

RETRY_PAUSES = (0.5, 1, 2)
_MALFORMED = "the URL is malformed; it should look like https://HOST/ping/KEY"


class _Problem(NamedTuple):
    text: str
    may_pass: bool = True


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would drop the body, and a login page at its end would look like a success."""

    def redirect_request(self, *_: object) -> None:
        return None


class Reports(threading.Thread):
    """Sends both reports in order, on a thread that the command never waits for, and that we can leave behind."""

    def __init__(self, url: str, seconds: float) -> None:
        super().__init__(daemon=True)
        self._url = url.strip()
        self._seconds = seconds
        self._run_id = uuid.uuid4()
        self._has_ended = threading.Event()
        self._end = ("", b"")
        self._problem: _Problem | None = _Problem("the server did not answer in time")

    def finish(self, status: int, output: bytes) -> str:
        """Reports the end, within the time limit. Returns why that failed, or an empty string."""
        self._end = (str(status), output)
        self._has_ended.set()
        self.join(self._seconds)
        return problem.text if (problem := self._problem) else ""

    def run(self) -> None:
        # An end without a start still makes a run, so the start is given up once the command has ended.
        for pause in (*RETRY_PAUSES, 0):
            problem = self._post("start", b"")
            if not (problem and problem.may_pass) or self._has_ended.wait(pause):
                break
        self._has_ended.wait()
        for pause in (*RETRY_PAUSES, 0):
            self._problem = self._post(*self._end)
            if not (self._problem and self._problem.may_pass):
                break
            time.sleep(pause)

    def _post(self, action: str, body: bytes) -> _Problem | None:
        if not self._url:
            return _Problem("the URL is empty", may_pass=False)
        headers = {"Content-Type": "text/plain; charset=utf-8", "User-Agent": "steadybeat-exec"}
        try:
            request = urllib.request.Request(self._address(action), body, headers)
            urllib.request.build_opener(_NoRedirects).open(request, timeout=self._seconds / 3).close()
        except HTTPError as error:
            error.close()
            hint = "; does the URL end with its key, and is that still valid?" if error.code == 404 else ""
            return _Problem(
                f"the server answered HTTP {error.code}{hint}", error.code >= 500 or error.code in (408, 429)
            )
        except (ValueError, InvalidURL):
            return _Problem(_MALFORMED, may_pass=False)
        except (OSError, HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) else error
            if isinstance(cause, TimeoutError):
                return _Problem("the server did not answer in time")
            return _Problem(f"cannot reach the server: {getattr(cause, 'strerror', None) or type(cause).__name__}")
        return None

    def _address(self, action: str) -> str:
        parts = urlsplit(self._url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.port == 0:
            raise ValueError(_MALFORMED)
        query = [item for item in parts.query.split("&") if item and not item.startswith("rid=")]
        path = f"{parts.path.rstrip('/')}/{action}"
        return parts._replace(path=path, query="&".join([*query, f"rid={self._run_id}"]), fragment="").geturl()
