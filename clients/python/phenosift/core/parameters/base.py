"""How a parameter is declared: once, with its default, valid range and meaning."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

from phenosift.core.errors import InvalidInput, format_list

PRESET_NAMES = ("default", "paper")
GeneIds = tuple[str, ...]
Value = bool | int | float | str | GeneIds


@dataclasses.dataclass(frozen=True)
class Declaration:
    """The metadata of one parameter, from which the proto, the CLI and the manual are generated."""

    number: int
    help: str
    low: float | None
    high: float | None
    choices: tuple[str, ...]

    @property
    def valid_values(self) -> str:
        """A description of the valid values; empty if every value of the type is valid."""
        if self.choices:
            return "one of " + ", ".join(self.choices)
        return "" if self.low is None else f"from {self.low} to {self.high}"

    def check_value(self, name: str, value: Any) -> None:
        """Raise InvalidInput (PARAMETER_OUT_OF_RANGE) unless `value` is valid for the parameter `name`."""
        in_range = self.low is None or self.low <= value <= self.high
        if not in_range or (self.choices and value not in self.choices):
            raise InvalidInput(
                f"{name} is {value!r}; it must be {self.valid_values}.", "PARAMETER_OUT_OF_RANGE"
            )


def parameter(
    number: int,
    default: Value,
    help: str,
    *,
    between: tuple[float, float] | None = None,
    choices: tuple[str, ...] = (),
) -> Any:
    """Declare a field of type bool, int, float, str or GeneIds.

    Args:
        number: Its proto field number, which must never change.
        default: Its value in the default preset.
        help: Its description.
        between: The inclusive range of a number.
        choices: The valid values of a string.

    Returns:
        A dataclass field.
    """
    low, high = between or (None, None)
    return dataclasses.field(
        default=default, metadata={"declaration": Declaration(number, help, low, high, choices)}
    )


@dataclasses.dataclass(frozen=True)
class Parameters:
    """A group of parameters. Field defaults are the `default` preset; PAPER holds what `paper` changes."""

    PAPER: ClassVar[Mapping[str, Value]] = {}

    def __post_init__(self) -> None:
        for field, declaration in self.get_declarations():
            declaration.check_value(field.name, getattr(self, field.name))

    @classmethod
    def get_declarations(cls) -> Iterator[tuple["dataclasses.Field[Any]", Declaration]]:
        """Return each field with its declaration."""
        return ((field, field.metadata["declaration"]) for field in dataclasses.fields(cls))

    @classmethod
    def describe_defaults(cls, name: str) -> str:
        """Describe the value of the parameter `name` in each preset."""
        paper = f"; paper {cls.PAPER[name]}" if name in cls.PAPER else ""
        default = getattr(cls, name)
        return f"Default {'none' if default == () else default}{paper}"

    @classmethod
    def from_preset(cls, preset: str = "default", /, **overrides: Any) -> Self:
        """Return the values of `preset`, with `overrides` applied.

        Raises:
            InvalidInput: PARAMETER_OUT_OF_RANGE.
        """
        if preset not in PRESET_NAMES:
            raise InvalidInput(
                f"Unknown preset {preset!r}; choose from {format_list(PRESET_NAMES)}.",
                "PARAMETER_OUT_OF_RANGE",
            )
        return cls(**{**(cls.PAPER if preset == "paper" else {}), **overrides})
