"""The rules of a score, written the slow and obvious way."""

import math

import numpy as np


def scaled(raw, scale, floor, typical_span=None):
    """d for one user's candidates. A missing score is -inf."""
    raw = np.asarray(raw, dtype=np.float64)
    present = raw[raw > -np.inf]
    low = min(0, present.min(initial=0))
    raw = np.maximum(raw, low)
    if raw.max() == raw.min():
        return np.ones(len(raw))
    if scale in ("max", "global"):
        return floor + (1 - floor) * (raw - low) / (raw.max() - low if scale == "max" else typical_span)
    rank = np.array([(raw > value).sum() + 1 for value in raw])
    d = 1 - (rank - 1) / 999 * (1 - max(0.1, floor)) if scale == "rank" else floor + (1 - floor) / rank
    return np.where((raw > low) & (rank <= 1000), d, floor)


def scaled_from_outside(raw, scale, floor, typical_span=None):
    """The same for an outside model, but for the tiny steps that keep its order."""
    scored = np.asarray(raw) > -np.inf
    d = scaled(raw, scale, floor, typical_span)
    return np.where(scored, 1, floor) if scored.any() and (d == 1).all() else d


def ranking(log_factors, weights, candidates):
    """All candidates, best first, from each factor's log d over them. Ties keep the candidates' order."""
    scores = np.zeros(len(candidates))
    for log_d, weight in zip(log_factors, weights, strict=True):
        if weight > 0:
            scores += weight * log_d
    return [candidates[n] for n in sorted(range(len(candidates)), key=lambda n: -scores[n])]


def score_of_list(ranked, held, kind, k, ap_divisor="min"):
    held = list(held)
    wanted = set(held)
    places = [place for place, item in enumerate(ranked[:k], 1) if item in wanted]
    if kind == "map":
        divisor = min(len(held), k) if ap_divisor == "min" else len(held)
        return sum(n / place for n, place in enumerate(places, 1)) / divisor
    if kind == "ndcg":
        ideal = sum(1 / math.log2(place + 1) for place in range(1, min(len(held), k) + 1))
        return sum(1 / math.log2(place + 1) for place in places) / ideal
    if kind == "recall":
        return len(places) / len(held)
    if kind == "precision":
        return len(places) / k
    if kind == "hit":
        return float(bool(places))
    return 1 / places[0] if places else 0.0
