"""Content hashes, which key stores and trials so that changed data never mixes with old results."""

import hashlib
import json

import numpy as np


def fingerprint(*parts: object) -> str:
    """Hashes numeric arrays, and anything that JSON can hold."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            # Index width varies with the SciPy version, and must not change the result.
            array = np.ascontiguousarray(part, dtype=np.int64 if part.dtype.kind in "iu" else None)
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(array.data)
        else:
            digest.update(json.dumps(part, sort_keys=True).encode())
        digest.update(b"\0")
    return digest.hexdigest()[:16]
