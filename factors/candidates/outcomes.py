"""Finds the columns of candidates that give the label away, because they were written after the choice.

A score that was known beforehand, however strong, ranks by degrees. An outcome instead rests at one value,
such as 0 or an empty cell, until the user acts. So the tests ask which rows have that value.
"""

import numpy as np
from numpy.typing import NDArray

from factors.data import Mask
from factors.tables.names import has_word

# A name is evidence too. These words mark what is known before the choice, and those what the user then did.
PREDICTOR_WORDS = (
    r"\w*score|p|pr|prob\w*|pred\w*|expected|est|estimated?|model|logit|sim\w*|rank\w*|p?ctr|p?cvr|rate|bm|"
    r"avg|mean|prior|prev\w*|past|hist\w*|before|last|d|days|total|stock|avail\w*|eligible|retrieved"
)
OUTCOME_WORDS = (
    r"click(ed)?|\w*klickt|clic|tapped|booked|booking|bought|purchased?|ordered|convert(ed)?|conversion|cart|"
    r"dwell\w*|watch(ed)?|played|liked?|shared|saved|skip(ped)?|dismiss(ed)?|bounced?|revenue|paid|label"
)
STATISTIC_WORDS = r"count|cnt|n|num|sum|pop\w*|item|user"  # "click_count" may well count earlier clicks
LEAST_CHOSEN = 10  # with fewer chosen rows, chance explains any pattern
LEAST_ROWS = 30  # that a pattern needs if it holds on one side only


def gives_label_away(name: str, scores: NDArray[np.float32], labels: NDArray[np.float32]) -> bool:
    """Whether a column seems to be an outcome. Both arrays have shape (rows,); a missing score is -inf."""
    is_chosen = labels > max(labels.min(), 0)
    chosen, others = scores[is_chosen], scores[~is_chosen]
    if len(chosen) < LEAST_CHOSEN or len(others) < LEAST_CHOSEN:
        return False
    is_predictor = has_word(name, PREDICTOR_WORDS)
    is_action = has_word(name, OUTCOME_WORDS) and not is_predictor and not has_word(name, STATISTIC_WORDS)
    values, counts = np.unique(others, return_counts=True)
    for rest in {-np.inf, 0, values[counts.argmax()]}:
        moved = [(side != rest) & (side > -np.inf) for side in (chosen, others)]
        if _follows_choice(moved[0], moved[1], is_predictor, is_action):
            return True
    return not is_predictor and _errors_of_best_threshold(chosen, others) <= (0.1 if is_action else 0.01)


def _follows_choice(in_chosen: Mask, in_others: Mask, is_predictor: bool, is_action: bool) -> bool:
    """The masks mark the chosen rows, and the other rows, in which a column has left its resting value."""
    of_chosen, of_others = in_chosen.mean(), in_others.mean()
    n_chosen, n_others = in_chosen.sum(), in_others.sum()
    if (of_chosen >= 0.99 and of_others <= 0.01) or (n_chosen >= LEAST_ROWS and not n_others):
        return True
    if is_predictor:
        return False
    # Hardly any other row has it, as with a booking beside the label "clicked".
    if n_chosen >= LEAST_ROWS and n_others <= 0.05 * n_chosen and of_others <= 0.05 * of_chosen:
        return True
    # Hardly any chosen row lacks it, as with a click beside the label "booked".
    if of_chosen >= 0.95 and of_others <= 0.05:
        return True
    if len(in_chosen) >= LEAST_ROWS and of_chosen >= 0.98 and of_others <= 0.5:
        return True
    if not is_action:
        return False
    # A column that is named after an action needs only to go clearly with the choice, or against it.
    goes_with = (of_chosen >= 0.8 and 1 - of_chosen <= 0.25 * (1 - of_others) and of_others <= 0.8) or (
        n_chosen >= LEAST_CHOSEN and n_others <= n_chosen and of_others <= 0.2 * of_chosen
    )
    goes_against = of_others * len(in_chosen) >= LEAST_CHOSEN and of_chosen <= 0.05 * of_others
    return bool(goes_with or goes_against)


def _errors_of_best_threshold(chosen: NDArray[np.float32], others: NDArray[np.float32]) -> float:
    """How many rows one threshold for all lists puts on the wrong side, for each row of the smaller side.

    This is near 0 where the label was made from the column, as "watched" is from the seconds played.
    """
    chosen, others = np.sort(chosen), np.sort(others)
    if_higher = chosen.searchsorted(chosen) + len(others) - others.searchsorted(chosen)
    if_lower = len(chosen) - chosen.searchsorted(chosen, "right") + others.searchsorted(chosen, "right")
    return float(min(if_higher.min(), if_lower.min()) / min(len(chosen), len(others)))
