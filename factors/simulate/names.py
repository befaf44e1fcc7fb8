"""Invented given names."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

GENDERS = ("female", "male", "unisex")
ENDINGS = (
    ("a", "ia", "ina", "ette", "e"),
    ("o", "us", "an", "ert", "ik"),
    ("i", "y", "el", "is", "en"),
)
CONSONANTS, VOWELS = list("bdfghjklmnprstvz"), list("aeiouaeiouäé")


@dataclass(frozen=True)
class Names:
    """The names, most popular first. Each array has shape (names,)."""

    spelling: NDArray[np.str_]  # capitalised
    gender: NDArray[np.int64]  # an index into GENDERS


def invent_names(count: int, random: np.random.Generator) -> Names:
    gender_of: dict[str, int] = {}
    while len(gender_of) < count:
        genders = random.choice(len(GENDERS), count, p=[0.46, 0.44, 0.1])
        endings = np.array(ENDINGS)[genders, random.integers(len(ENDINGS[0]), size=count)]
        syllables = random.choice([1, 2, 3], count, p=[0.4, 0.45, 0.15])
        words = np.strings.add(random.choice(CONSONANTS, count), endings)
        for place in range(3):
            syllable = np.strings.add(random.choice(CONSONANTS, count), random.choice(VOWELS, count))
            words = np.where(place < syllables, np.strings.add(syllable, words), words)
        for word, gender in zip(words.tolist(), genders.tolist(), strict=True):
            gender_of.setdefault(word.capitalize(), gender)
    return Names(np.array(list(gender_of))[:count], np.array(list(gender_of.values()))[:count])
