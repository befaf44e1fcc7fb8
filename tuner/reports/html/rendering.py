"""The templates, which escape all text."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from tuner.reports.report import Report
from tuner.reports.rows import table_rows
from tuner.reports.sentences import advice, choices_in_words, weight_in_words


def render(template: str, report: Report, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("tuner.reports.html", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "score": "{:.5f}".format,
        "signed": lambda value: f"{value:+.5f}".replace("-", "−"),
        "share": lambda value: f"{value:+.1%}".replace("-", "−"),
        "grouped": "{:,}".format,
        "weight": weight_in_words,
        "choices": choices_in_words,
    }
    environment.globals |= {"report": report, "advice": advice(report), "rows": table_rows(report), **values}
    environment.globals |= {"users": f"{report.noun}s", "of_lists": report.of_lists}
    return environment.get_template(template).render()
