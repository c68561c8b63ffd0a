"""Every parameter of the methods. The proto messages and the CLI's options are made from these classes."""

from phenosift.core.parameters.base import PRESET_NAMES, Parameters
from phenosift.core.parameters.enumeration import EnumerationParameters
from phenosift.core.parameters.patterns import PatternParameters
from phenosift.core.parameters.preprocessing import PreprocessingParameters
from phenosift.core.parameters.selection import SelectionParameters
from phenosift.core.parameters.validation import ValidationParameters

__all__ = [
    "PRESET_NAMES",
    "EnumerationParameters",
    "Parameters",
    "PatternParameters",
    "PreprocessingParameters",
    "SelectionParameters",
    "ValidationParameters",
]
