"""The error raised by a plot that does not apply to a model."""

from phenosift.core.errors import Conflict


class NothingToPlot(Conflict):
    """The model has no data for the requested plot."""

    def __init__(self, message: str) -> None:
        super().__init__(message.strip(), "NOTHING_TO_PLOT")
