"""A saved model: a folder with model.json, and the one file of arrays that it names."""

import json
import re
import secrets
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from factors.data import Training
from factors.errors import InputError, TunerError
from factors.factor import Factor, Fitted
from factors.files import DRAFT_SUFFIX, copy_permissions, write_text, writing_to
from factors.fingerprint import fingerprint
from factors.fitting import FittedFactor
from factors.histories import Histories
from factors.kinds import ALL_KINDS, LATER_KINDS, is_built_in
from factors.kinds.scores import OutsideScores
from factors.rules import ItemRules, RuleOptions
from factors.tables.formats import ColumnFormat, DecimalMark
from factors.tables.names import plain
from factors.tables.options import FileForm
from tuner.adaptive.coefficients import Coefficients
from tuner.ranking.scaling import Scaling
from tuner.rules.selection import RuleArrays
from tuner.serving.arguments import Catalogue
from tuner.serving.filters import ItemAttributes
from tuner.serving.history import HistoryReader
from tuner.serving.lists import FittedBlend, Recommender, Term
from tuner.serving.reranking import Reranker
from tuner.store.arrayfile import Arrays, read_arrays, write_arrays

MODEL_FORMAT = 2
DESCRIPTION = "model.json"
_ARRAYS = re.compile(r"arrays-[0-9a-f]{16}")
_OUR_FILE = re.compile(rf"model\.json|{_ARRAYS.pattern}|\.\w+\{DRAFT_SUFFIX}")


class SavedModel(NamedTuple):
    """The parts of a model of events."""

    recommender: Recommender
    catalogue: Catalogue
    reader: HistoryReader
    attributes: ItemAttributes
    rules: RuleOptions


class SavedReranker(NamedTuple):
    """The parts of a model of candidates."""

    reranker: Reranker
    decimal_marks: dict[str, DecimalMark]


def write_model(folder: Path, model: SavedModel) -> None:
    recommender, catalogue, reader, attributes, rules = model
    events = recommender.train.histories
    arrays: Arrays = {
        "user_keys": catalogue.user_keys,
        "allowed": recommender.train.allowed,
        "popularity": recommender.popularity,
    }
    arrays |= {
        name: array
        for name in ("starts", "items", "steps", "elapsed")
        if (array := getattr(events, name)) is not None
    }
    arrays |= {f"values/{sql}": column for sql, column in events.values.items()}
    arrays |= {f"attributes/{name}": array for name, array in attributes.arrays.items()}
    if item_rules := recommender.train.rules:
        arrays |= {f"rules/{name}": getattr(item_rules, name) for name in RuleArrays._fields}
    about = {
        "format": MODEL_FORMAT,
        "blend": _described(recommender.blend, "blend", arrays),
        "new_users": recommender.for_new_users and _described(recommender.for_new_users, "new_users", arrays),
        "exclude_seen": events.exclude_seen,
        "exclude_current": events.exclude_current,
        "predict": recommender.predict,
        "window": recommender.window,
        "fold_case": catalogue.fold_case,
        "events": asdict(reader),
        "attributes": {"names": attributes.names, "separators": attributes.separators},
        "rules": rules.model_dump(exclude_defaults=True),
    }
    _publish(folder, about, arrays, catalogue.items)


def write_reranker(folder: Path, reranker: Reranker, decimal_marks: dict[str, DecimalMark]) -> None:
    arrays: Arrays = {}
    about = {
        "format": MODEL_FORMAT,
        "blend": _described(reranker.blend, "blend", arrays),
        "candidates": {"user": reranker.user, "item": reranker.item, "tested_k": reranker.tested_k},
        "decimal_marks": decimal_marks,
        "rules": reranker.rules.model_dump(exclude_defaults=True),
        "form": reranker.form.model_dump(exclude_defaults=True),
    }
    _publish(folder, about, arrays, [])


def _publish(folder: Path, about: dict[str, Any], arrays: Arrays, items: list[str]) -> None:
    """Saves into a new folder, which appears whole, or over the model in an existing one."""
    require_room_for_model(folder)
    with writing_to(folder):
        if not folder.exists():
            draft = folder.with_name(f".{secrets.token_hex(6)}{DRAFT_SUFFIX}")
            try:
                draft.mkdir()
                _write_into(draft, about, arrays, items)
                draft.rename(folder)
                return
            except OSError:
                if not folder.is_dir():  # or else another save has made the folder meanwhile
                    raise
            finally:
                shutil.rmtree(draft, ignore_errors=True)
        _write_into(folder, about, arrays, items)


def _write_into(folder: Path, about: dict[str, Any], arrays: Arrays, items: list[str]) -> None:
    """Writes the arrays under a new name, and then switches to them by replacing the description.

    Several saves may do this at once, and the last to switch wins. Until a save has switched, its marker
    keeps the others from deleting its arrays.
    """
    path = folder / f"arrays-{secrets.token_hex(8)}"
    about = about | {"arrays": path.name}
    try:
        _marker(path).touch(0o600)
        _inherit_permissions(path)
        write_arrays(path, fingerprint(about), arrays, items)
        write_text(folder / DESCRIPTION, json.dumps(about, indent=2) + "\n")
    finally:
        _marker(path).unlink(missing_ok=True)
        _delete_unused_arrays(folder)


def _marker(arrays: Path) -> Path:
    """An empty file that exists while these arrays are being saved."""
    return arrays.with_name(f".{arrays.name.removeprefix('arrays-')}{DRAFT_SUFFIX}")


def _current_arrays(folder: Path) -> Path | None:
    """The file that the folder's description names, or None if there is no description of ours."""
    try:
        name = json.loads((folder / DESCRIPTION).read_bytes())["arrays"]
        return folder / name if _ARRAYS.fullmatch(name) else None
    except (FileNotFoundError, ValueError, KeyError, TypeError, RecursionError):
        return None


def _inherit_permissions(path: Path) -> None:
    """Creates the new arrays' file with the permissions of the arrays that it replaces, if there are any."""
    folder, tried = path.parent, None
    if not (folder / DESCRIPTION).exists():
        return
    path.touch(0o600)
    while (earlier := _current_arrays(folder)) and earlier != tried:
        with suppress(FileNotFoundError):  # another save has just replaced them
            copy_permissions(earlier, path)
            return
        tried = earlier
    # The earlier model is damaged. Any arrays that it has left are a better guide than its description.
    left = [other for other in folder.glob("arrays-*") if not _marker(other).exists()]
    with suppress(FileNotFoundError):
        copy_permissions(left[0] if left else folder / DESCRIPTION, path)


def _delete_unused_arrays(folder: Path) -> None:
    for path in list(folder.glob("arrays-*")):
        # Windows can't delete the arrays of a model that is being served, so a later save does it.
        with suppress(OSError):
            # The order matters: once its marker has gone, a file can no longer become the current one.
            if not _marker(path).exists() and path != _current_arrays(folder):
                path.unlink()


def require_room_for_model(folder: Path) -> None:
    """Refuses a path at which saving would overwrite anything but a model."""
    if not folder.exists():
        return
    if folder.is_dir():
        paths = list(folder.iterdir())
        are_ours = all(_OUR_FILE.fullmatch(path.name) and not path.is_symlink() for path in paths)
        # Other programs write a model.json too.
        if are_ours and (paths != [folder / DESCRIPTION] or _current_arrays(folder)):
            return
    raise InputError(f"{folder} holds something other than a saved model. Choose a new folder.")


def read_model(folder: Path, kinds: Iterable[type[Factor]]) -> SavedModel | SavedReranker:
    """Maps the folder's model. `kinds` are the user's own classes of factor."""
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

    own_kinds = {kind.model_fields["kind"].default: kind for kind in kinds}
    blend = _rebuilt(about["blend"], _under("blend", arrays), own_kinds, version)
    rules = RuleOptions(**about.get("rules", {}))
    if "candidates" in about:
        reranker = Reranker(blend, **about["candidates"], rules=rules, form=FileForm(**about.get("form", {})))
        return SavedReranker(reranker, about.get("decimal_marks", {}))
    item_rules = ItemRules(rules.limits, rules.within, **_under("rules", arrays)) if rules else None
    histories = Histories(
        users=np.arange(len(arrays["user_keys"]), dtype=np.int32),
        starts=arrays["starts"],
        items=arrays["items"],
        n_items=len(items),
        steps=arrays.get("steps"),
        elapsed=arrays.get("elapsed"),
        values=_under("values", arrays),
        exclude_seen=about["exclude_seen"],
        exclude_current=about.get("exclude_current", False),
    )
    for_new_users = None
    if about["new_users"]:
        for_new_users = _rebuilt(about["new_users"], _under("new_users", arrays), own_kinds, version)
    recommender = Recommender(
        Training([], [], histories, arrays["allowed"], rules=item_rules),
        blend,
        for_new_users,
        arrays["popularity"],
        about.get("predict", "window"),
        about.get("window"),
    )
    events = _events_of_format_1(about["events"]) if version == 1 else about["events"]
    formats = {name: ColumnFormat(**written) for name, written in events["formats"].items()}
    reader = HistoryReader(**events | {"formats": formats})
    catalogue = Catalogue(arrays["user_keys"], items, about["fold_case"])
    attributes = ItemAttributes(**about.get("attributes", {}), arrays=_under("attributes", arrays))
    return SavedModel(recommender, catalogue, reader, attributes, rules)


def _events_of_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knows neither the usual kind of event, nor any column's format but `time_format`."""
    events: dict[str, Any] = {"user": "user", "where": None, "needed_where": {}} | saved
    formats = {}
    if time_format := events.pop("time_format"):
        quoted = time_format.replace("'", "''")
        sql = f"try_strptime(c0, '{quoted}')::TIMESTAMP"
        formats[plain(events["time"])] = asdict(ColumnFormat("date", time_format=time_format, date_sql=sql))
    return events | {"formats": formats, "usual_values": {}}


def _with_sequence(fit: Fitted) -> Fitted:
    """Migrates a `transitions` fit that holds a matrix of ages, as format 1 does. Other fits stay."""
    if "ages_by_item" not in fit:
        return fit
    from factors.kinds.transitions.followers import fit_followers

    return fit | fit_followers(fit["row_starts"], fit["row_columns"], fit["ages"], len(fit["first_row"]))


def _described(blend: FittedBlend, prefix: str, arrays: Arrays) -> dict[str, Any]:
    """The blend as JSON. Its fitted arrays are added to `arrays`, under names that start with the prefix."""
    terms = {}
    for name, term in blend.terms.items():
        definition = term.fitted and term.fitted.factor.definition()
        terms[name] = {"weight": term.weight, "scaling": term.scaling._asdict(), "factor": definition}
        terms[name] |= {"choices": term.choices} if term.choices else {}
        terms[name] |= {"missing": term.missing} if term.missing else {}
        if term.fitted:
            terms[name]["is_own"] = not is_built_in(term.fitted.factor)
            arrays |= {f"{prefix}/{name}/{part}": array for part, array in term.fitted.as_arrays().items()}
    return {"terms": terms, "coefficients": blend.adaptive and blend.adaptive.model_dump(mode="json")}


def _rebuilt(
    described: dict[str, Any], arrays: Arrays, own_kinds: dict[str, type[Factor]], version: int
) -> FittedBlend:
    """The blend that `_described` wrote, in this version of the format."""
    terms = {}
    for name, term in described["terms"].items():
        fitted = None
        if definition := term["factor"]:
            kind = definition["kind"]
            # Format 1 doesn't say whose a kind is, and had none of the later ones built in.
            may_be_own = kind in own_kinds or (version == 1 and kind in LATER_KINDS)
            classes = own_kinds if term.get("is_own", may_be_own) else ALL_KINDS
            if kind not in classes:
                raise InputError(
                    f'The model\'s factor "{name}" is of your own kind "{kind}". '
                    "Give its class: tuner.load(folder, kinds=[...])."
                )
            cls = classes[kind]
            define = cls.from_saved if issubclass(cls, OutsideScores) else cls.model_validate
            fitted = FittedFactor.from_arrays(define(definition), _under(name, arrays))
            fitted = replace(fitted, fits=list(map(_with_sequence, fitted.fits)))
        terms[name] = Term(
            term["weight"],
            Scaling(**term["scaling"]),
            fitted,
            term.get("choices", {}),
            term.get("missing", ()),
        )
    coefficients = described.get("coefficients")
    return FittedBlend(terms, Coefficients.model_validate(coefficients) if coefficients else None)


def _under(prefix: str, arrays: Arrays) -> Arrays:
    """The arrays whose names start with the prefix and a slash, named without them."""
    return {name.removeprefix(f"{prefix}/"): a for name, a in arrays.items() if name.startswith(f"{prefix}/")}
