"""A saved model: a folder with model.json, and one file of arrays that is named after both."""

import json
import re
import secrets
import shutil
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from factors.data import Training
from factors.errors import InputError, TunerError
from factors.factor import Factor
from factors.files import DRAFT_SUFFIX, write_text, writing_to
from factors.fingerprint import fingerprint
from factors.fitting import FittedFactor
from factors.histories import Histories
from factors.kinds import ALL_KINDS
from factors.kinds.scores import OutsideScores
from tuner.ranking.scaling import Scaling
from tuner.serving.catalogue import Catalogue
from tuner.serving.lists import FittedBlend, Lister, Term
from tuner.serving.requests import EventForm
from tuner.serving.reranking import Reranker
from tuner.spec.adaptive import Adaptive
from tuner.store.arrayfile import Arrays, read_arrays, write_arrays

MODEL_FORMAT = 1
DESCRIPTION = "model.json"
_OUR_FILE = re.compile(rf"model\.json|arrays-[0-9a-f]{{16}}|\.\w+\{DRAFT_SUFFIX}")


def write_model(folder: Path, lister: Lister, catalogue: Catalogue, form: EventForm) -> None:
    events = lister.train.histories
    arrays: Arrays = {
        "user_keys": catalogue.user_keys,
        "allowed": lister.train.allowed,
        "popularity": lister.popularity,
    }
    arrays |= {
        name: array
        for name in ("starts", "items", "steps", "elapsed")
        if (array := getattr(events, name)) is not None
    }
    arrays |= {f"values/{sql}": column for sql, column in events.values.items()}
    about = {
        "format": MODEL_FORMAT,
        "blend": _described(lister.blend, "blend", arrays),
        "new_users": lister.for_new_users and _described(lister.for_new_users, "new_users", arrays),
        "exclude_seen": events.exclude_seen,
        "fold_case": catalogue.fold_case,
        "events": asdict(form),
    }
    _publish(folder, about, arrays, catalogue.items)


def write_reranker(folder: Path, reranker: Reranker) -> None:
    arrays: Arrays = {}
    about = {
        "format": MODEL_FORMAT,
        "blend": _described(reranker.blend, "blend", arrays),
        "candidates": {"user": reranker.user, "item": reranker.item},
    }
    _publish(folder, about, arrays, [])


def _publish(folder: Path, about: dict[str, Any], arrays: Arrays, items: list[str]) -> None:
    require_room_for_model(folder)
    about["arrays"] = name = f"arrays-{fingerprint(about, items, *arrays.values())}"
    with writing_to(folder):
        # A new folder appears by its rename, and in an old one the description's rename is the switch.
        place = folder if folder.exists() else folder.with_name(f".{secrets.token_hex(6)}{DRAFT_SUFFIX}")
        try:
            write_arrays(place / name, fingerprint(about), arrays, items)
            write_text(place / DESCRIPTION, json.dumps(about, indent=2) + "\n")
            if place != folder:
                place.rename(folder)
        finally:
            if place != folder:
                shutil.rmtree(place, ignore_errors=True)
        for earlier in set(folder.glob("arrays-*")) - {folder / name}:
            earlier.unlink()


def require_room_for_model(folder: Path) -> None:
    if not folder.exists():
        return
    names = [path.name for path in folder.iterdir()] if folder.is_dir() else [""]
    is_ours = all(map(_OUR_FILE.fullmatch, names)) and names != [DESCRIPTION]
    if not is_ours or any(path.is_symlink() for path in folder.iterdir()):
        raise InputError(f"{folder} holds something other than a saved model. Choose a new folder.")


def read_model(folder: Path, kinds: Iterable[type[Factor]]) -> tuple[Lister, Catalogue, EventForm] | Reranker:
    damaged = InputError(f"The model in {folder} is damaged or was edited. Copy it again, or fit it again.")
    if not (folder / DESCRIPTION).is_file():
        raise InputError(
            f"{folder} has no {DESCRIPTION}. Give a folder that `tuner fit` or Model.save wrote."
        )
    try:
        about = json.loads(description := (folder / DESCRIPTION).read_bytes())
        version, name = int(about["format"]), Path(about.get("arrays", "")).name
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        raise damaged from None
    if version > MODEL_FORMAT:
        raise InputError(
            f"The model in {folder} has format {version}, and this dyadic-tuner reads up to "
            f"{MODEL_FORMAT}. Upgrade it."
        )
    try:
        arrays, items = read_arrays(folder / name, fingerprint(about))
    except (TunerError, FileNotFoundError, IsADirectoryError):
        if (folder / DESCRIPTION).read_bytes() != description:  # another was saved over it just now
            return read_model(folder, kinds)
        raise damaged from None

    classes = ALL_KINDS | {kind.model_fields["kind"].default: kind for kind in kinds}
    blend = _rebuilt(about["blend"], _under("blend", arrays), classes)
    if "candidates" in about:
        return Reranker(blend, **about["candidates"])
    histories = Histories(
        users=np.arange(len(arrays["user_keys"]), dtype=np.int32),
        starts=arrays["starts"],
        items=arrays["items"],
        n_items=len(items),
        steps=arrays.get("steps"),
        elapsed=arrays.get("elapsed"),
        values=_under("values", arrays),
        exclude_seen=about["exclude_seen"],
    )
    for_new_users = about["new_users"] and _rebuilt(about["new_users"], _under("new_users", arrays), classes)
    lister = Lister(
        Training([], [], histories, arrays["allowed"]), blend, for_new_users, arrays["popularity"]
    )
    return lister, Catalogue(arrays["user_keys"], items, about["fold_case"]), EventForm(**about["events"])


def _described(blend: FittedBlend, prefix: str, arrays: Arrays) -> dict[str, Any]:
    """Adds the fitted arrays to `arrays`."""
    terms = {}
    for name, term in blend.terms.items():
        definition = term.fitted and term.fitted.factor.definition()
        terms[name] = {"weight": term.weight, "scaling": term.scaling._asdict(), "factor": definition}
        terms[name] |= {"choices": term.choices} if term.choices else {}
        if term.fitted:
            arrays |= {f"{prefix}/{name}/{part}": array for part, array in term.fitted.as_arrays().items()}
    return {"terms": terms, "coefficients": blend.adaptive and blend.adaptive.model_dump(mode="json")}


def _rebuilt(described: dict[str, Any], arrays: Arrays, classes: dict[str, type[Factor]]) -> FittedBlend:
    terms = {}
    for name, term in described["terms"].items():
        fitted = None
        if definition := term["factor"]:
            if (kind := definition["kind"]) not in classes:
                raise InputError(
                    f'The model\'s factor "{name}" is of your own kind "{kind}". '
                    "Give its class: tuner.load(folder, kinds=[...])."
                )
            cls = classes[kind]
            define = cls.from_saved if issubclass(cls, OutsideScores) else cls.model_validate
            fitted = FittedFactor.from_arrays(define(definition), _under(name, arrays))
        terms[name] = Term(term["weight"], Scaling(**term["scaling"]), fitted, term.get("choices", {}))
    coefficients = described.get("coefficients")
    return FittedBlend(terms, Adaptive.model_validate(coefficients) if coefficients else None)


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(f"{prefix}/"): a for name, a in arrays.items() if name.startswith(f"{prefix}/")}
