"""Reads the blend in production from the exported file that the study names."""

from pathlib import Path

from factors.errors import InputError
from tuner.spec.blend import resolve_blend, source_options
from tuner.spec.study_file import Production, StudyFile, explained, require_factor


def with_production_read(file: StudyFile, data: Path) -> StudyFile:
    """Returns the study with the file's recommended weights and options in place of its name."""
    if not (file.production and isinstance(name := file.production.weights, str)):
        return file
    with explained("production.weights"):
        blend, options = resolve_blend(file.factors, data / name, file.production.options), {}
        for factor, listed in blend.factors.items():
            in_use = listed.with_options(blend.options.get(factor, {}))
            require_factor(factor, file.factors, name)
            ours, theirs = file.factors[factor], in_use.definition()
            options[factor] = {option: theirs.get(option) for option in ours.search_space()}
            same = {**ours.definition(), **options[factor]}
            differing = [key for key in {**same, **theirs} if same.get(key) != theirs.get(key)]
            if differing := [key for key in differing if key not in source_options(ours)]:
                raise InputError(
                    f'{name} has "{factor}" with {differing[0]} = {theirs.get(differing[0])!r}, and the '
                    f"study has {same.get(differing[0])!r}. List both values, or keep that factor as it was."
                )
        production = Production(weights=blend.weights, options=options, coefficients=blend.adaptive)
        read = file.model_copy(update={"production": production})
        read.production_weights()
    return read
