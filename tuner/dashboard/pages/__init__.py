"""Our own front page, and what we add to optuna-dashboard's pages."""

from collections.abc import Mapping
from http import HTTPStatus
from importlib.resources import files
from wsgiref.types import WSGIApplication

from jinja2 import Environment, PackageLoader, StrictUndefined

from tuner.dashboard.guard import plain_answer
from tuner.dashboard.ranking import Ranking
from tuner.dashboard.trends import Trends
from tuner.reports.sentences import weight_in_words

ASSETS = {"/additions.css": "text/css", "/additions.js": "text/javascript"}
ADDITIONS = b"""
    <p id="read-only">This dashboard is read-only</p>
    <link rel="stylesheet" href="/additions.css"><script src="/additions.js"></script>"""

_TEMPLATES = Environment(loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined)
_TEMPLATES.filters["weight"] = weight_in_words


def front_page(
    ranking: Ranking | None, studies: Mapping[int, str], trends: Trends | None = None
) -> WSGIApplication:
    """Shows the ranking and the history or, without a ranking, the names of Optuna studies by their IDs."""
    page = _TEMPLATES.get_template("front.html.jinja").render(ranking=ranking, studies=studies, trends=trends)
    return plain_answer(HTTPStatus.OK, page, kind="text/html")


def missing_page() -> WSGIApplication:
    page = _TEMPLATES.get_template("missing.html.jinja").render()
    return plain_answer(HTTPStatus.NOT_FOUND, page, kind="text/html")


def asset(path: str) -> WSGIApplication:
    text = files(__name__).joinpath(path.removeprefix("/")).read_text(encoding="utf-8")
    return plain_answer(HTTPStatus.OK, text, kind=ASSETS[path])
