"""The templates, which escape all text."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from tuner.reports.findings import Findings
from tuner.reports.precision import decimals_for
from tuner.reports.rows import table_rows
from tuner.reports.sentences import advice, choices_in_words, verdict_in_words, weight_in_words


def render(template: str, report: Findings, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("tuner.reports.html", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "score": lambda value, decimals=report.decimals: f"{value:.{decimals}f}",
        "signed": lambda value, decimals=report.decimals: f"{value:+z.{decimals}f}".replace("-", "−"),
        "decimals": decimals_for,
        "share": lambda value: f"{value:+.1%}".replace("-", "−"),
        "grouped": "{:,}".format,
        "weight": weight_in_words,
        "choices": choices_in_words,
    }
    environment.globals |= {"report": report, "advice": advice(report), "rows": table_rows(report), **values}
    environment.globals |= {"users": f"{report.noun}s", "verdict": verdict_in_words(report)}
    environment.globals["histories"] = report.folds.tune[0].requests.histories_noun
    return environment.get_template(template).render()
