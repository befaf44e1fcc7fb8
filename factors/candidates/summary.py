"""What was read from a table of candidates, and which lists were left out and why."""

from dataclasses import dataclass

from factors.events.summary import Summary, in_words


@dataclass(frozen=True)
class ListSummary(Summary):
    """A summary that counts lists as its users, and the rows with a positive label as its held-out items."""

    outcomes: list[str]  # score columns that seem to have been written after the choice

    def lines(self) -> list[str]:
        left_out = {"Rows left out": self.rows_left_out, "Lists not evaluated": self.users_left_out}
        how = f"before and from {self.windows['test_from']}" if self.windows else "at random"
        return [
            f"Read {self.rows:,} rows: {self.users:,} lists and {self.items:,} items.",
            *(f"{title}: {in_words(counts)}." for title, counts in left_out.items() if any(counts.values())),
            f"Split {how}: {self.tune_users:,} tuning lists and {self.test_users:,} test lists, with "
            f"{self.held_out_items:,} positive labels.",
            *([f"The split is not by time, because {self.why_not_forward}."] if self.why_not_forward else []),
            *self.notes,
        ]

    def about_unknown_answers(self, how_many: str) -> str:
        return f"{how_many} rows with a positive label have no score. Check the columns of scores."

    def cautions(self) -> list[str]:
        return [
            f'Warning: the column "{name}" gives the label away, so it seems to be an '
            "outcome, which isn't known when a list is ranked. If so, remove its factor."
            for name in self.outcomes
        ]
