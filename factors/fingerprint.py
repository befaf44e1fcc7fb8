"""Content hashes, which key stores and trials so that changed data never mixes with old results."""

import hashlib
import json

import numpy as np

CHUNK = 1 << 16  # entries are widened at a time, so that they stay in the processor's cache


def fingerprint(*parts: object) -> str:
    """Hashes numeric arrays, and anything that JSON can hold."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            # Index width varies with the SciPy version, and must not change the result.
            dtype, entries = np.dtype(np.int64) if part.dtype.kind in "iu" else part.dtype, np.ravel(part)
            digest.update(f"{dtype}{part.shape or (1,)}".encode())
            for start in range(0, len(entries), CHUNK):
                digest.update(entries[start : start + CHUNK].astype(dtype, copy=False).data)
        else:
            digest.update(json.dumps(part, sort_keys=True).encode())
        digest.update(b"\0")
    return digest.hexdigest()[:16]
