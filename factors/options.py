"""What every table of the study file has in common."""

from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, WrapSerializer, model_validator

T = TypeVar("T")


def nearest(word: str, known: list[str]) -> str:
    """Suggests the nearest known name, or lists them all, to end a message about an unknown one."""
    close = get_close_matches(word.lower(), known, n=1)
    return f'Did you mean "{close[0]}"?' if close else f"Choose from {', '.join(known)}."


class Options(BaseModel):
    """A table of the study file. An unknown key is an error that suggests the nearest one."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        if isinstance(table, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in table:
                if key not in known:
                    raise ValueError(f'unknown key "{key}". {nearest(key, known)}')
        return table


def _distinct(values: tuple[T, ...]) -> tuple[T, ...]:
    if not values:
        raise ValueError("the list is empty. Give at least one value.")
    return tuple(dict.fromkeys(values))


# Typed as one value or a list; always a tuple in code.
OneOrMore = Annotated[
    tuple[T, ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else (value,)),
    AfterValidator(_distinct),
    WrapSerializer(lambda values, dump: dump(values)[0] if len(values) == 1 else dump(values)),
]
