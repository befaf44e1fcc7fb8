"""A dashboard on loopback, and requests to it."""

import json
import threading
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection

from tests.processes import DEADLINE, LOOPBACK
from tests.studies import FACTORS, Study
from tuner.dashboard.app import App
from tuner.dashboard.guard import Guard
from tuner.dashboard.ranking import LiveRanking
from tuner.dashboard.server import Server

TINY = {"users": 80, "items": 60}
TWO_FACTORS = FACTORS.partition("[factors.next]")[0]


def ask(port, path="/api/studies", method="GET", **headers):
    with closing(HTTPConnection(LOOPBACK, port, timeout=DEADLINE)) as connection:
        connection.request(method, path, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read()


def listed(port):
    return {
        s["study_name"].removeprefix("★ "): s["study_id"] for s in json.loads(ask(port)[1])["study_summaries"]
    }


@contextmanager
def serving(path, guard=None, *, everything=False, storage=None, port=0):
    """In this process. Gives the port."""
    reopen = partial(Study, path, storage=storage)
    app = App(reopen().database.for_reading(), None if everything else LiveRanking(reopen))
    with Server(LOOPBACK, port, (guard or Guard(LOOPBACK, "")).protect(app)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
