"""The names of the metrics."""

import re
from dataclasses import dataclass
from typing import Literal

from factors.errors import InputError

METRICS = ("map", "ndcg", "recall", "precision", "hit", "mrr")
Divisor = Literal["min", "relevant"]


@dataclass(frozen=True)
class Metric:
    kind: str
    k: int
    ap_divisor: Divisor = "min"

    @classmethod
    def parse(cls, text: str, ap_divisor: Divisor = "min") -> "Metric":
        match = re.fullmatch(r"(\w+) *@ *0*([1-9][0-9]{0,8})", text.strip().lower())
        if not match or match[1] not in METRICS:
            known = ", ".join(f"{kind}@k" for kind in METRICS)
            raise InputError(f'"{text}" is not a metric. Use {known}, with k from 1, such as map@1000.')
        return cls(match[1], int(match[2]), ap_divisor)

    def __str__(self) -> str:
        return f"{self.kind}@{self.k}"
