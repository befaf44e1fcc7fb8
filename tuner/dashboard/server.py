"""A threaded web server, since a page asks for several slow things at once."""

import socket
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import WSGIApplication

from factors.errors import InputError


class Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, host: str, port: int, app: WSGIApplication) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _QuietHandler)
        except OSError as error:
            raise InputError(
                f"Can't listen on {host}, port {port}: {error.strerror}. Choose another --host or --port."
            ) from None
        self.set_app(app)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_port}/"


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *_: Any) -> None:
        """An open page polls every few seconds, which would fill the terminal."""
