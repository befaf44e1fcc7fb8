"""Random numbers that depend only on IDs and a seed, so that a draw survives changes to the rest of a log."""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray


def random_keys(ids: Sequence[str], seed: int, purpose: str) -> NDArray[np.uint64]:
    """A random number for each ID, which depends on no other ID and on no library's generator."""
    prefix = f"{purpose} {seed} "
    digests = b"".join(blake2b((prefix + text).encode(), digest_size=8).digest() for text in ids)
    return np.frombuffer(digests, dtype="<u8")


def scrambled(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's last step, which turns related numbers into unrelated ones."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
