"""Decides who may ask what. optuna-dashboard itself lets anyone read and delete."""

import base64
import hmac
import ipaddress
import re
from collections.abc import Iterable, Sequence
from http import HTTPStatus
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from factors.errors import InputError

PASSWORD_VARIABLE = "TUNER_DASHBOARD_PASSWORD"


class Guard:
    """Admits a request only if it reads, names a known host, and has the password if there is one."""

    def __init__(self, host: str, password: str, other_names: Sequence[str] = ()) -> None:
        if not password and not _is_loopback(host):
            raise InputError(
                f"On --host {host}, other machines could read the trials. Set {PASSWORD_VARIABLE}, "
                "or keep the default host and use an SSH tunnel."
            )
        self._names = {name.lower() for name in (host, *other_names)}
        self._password = password.encode(errors="surrogateescape")

    def protect(self, app: WSGIApplication) -> WSGIApplication:
        return lambda request, respond: (self._refusal(request) or app)(request, respond)

    def _refusal(self, request: WSGIEnvironment) -> WSGIApplication | None:
        # Any web page can point its own name at this machine. The port may differ, as behind a tunnel.
        name = re.sub(r":\d+$", "", request.get("HTTP_HOST", "")).strip("[]").lower()
        if name not in self._names and not _is_loopback(name):
            return plain_answer(HTTPStatus.FORBIDDEN, "Unknown host name. Add it with --allow-host.")
        if self._password and not hmac.compare_digest(_offered_password(request), self._password):
            challenge = ("WWW-Authenticate", 'Basic realm="tuner dashboard", charset="UTF-8"')
            return plain_answer(HTTPStatus.UNAUTHORIZED, "Give the dashboard's password.", challenge)
        if request["REQUEST_METHOD"] not in ("GET", "HEAD"):
            return plain_answer(
                HTTPStatus.METHOD_NOT_ALLOWED, "This dashboard is read-only.", ("Allow", "GET, HEAD")
            )
        return None


def plain_answer(
    status: HTTPStatus, text: str, *headers: tuple[str, str], kind: str = "text/plain"
) -> WSGIApplication:
    def answer(_: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        respond(f"{status.value} {status.phrase}", [("Content-Type", f"{kind}; charset=utf-8"), *headers])
        return [f"{text}\n".encode()]

    return answer


def _offered_password(request: WSGIEnvironment) -> bytes:
    """Reads the password from a bearer token, or from a browser's prompt with any user name."""
    scheme, _, credentials = str(request.get("HTTP_AUTHORIZATION", "")).partition(" ")
    if scheme.lower() == "bearer":
        return credentials.encode("latin-1")
    try:
        return base64.b64decode(credentials).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
