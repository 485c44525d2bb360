"""The progress line that a long solve writes to stderr."""

import math
import os
import sys
from contextlib import suppress
from typing import Any

lazy from tqdm import tqdm

_DELAY_SECONDS = 2.0


class ProgressReporter:
    """Shows the current `stage` and the elapsed time on one line, after `_DELAY_SECONDS`."""

    def __init__(self, time_limit: float = math.inf) -> None:
        self.stage = "solving"
        self._limit_text = f" of {time_limit:g}" if math.isfinite(time_limit) else ""
        self._bar: Any = None

    def update_line(self, elapsed_seconds: float, detail: str = "") -> None:
        if elapsed_seconds < _DELAY_SECONDS:
            return
        # A closed or broken stderr must not fail the solve.
        with suppress(ValueError, OSError):
            if self._bar is None:
                if not _is_progress_enabled():
                    return
                self._bar = tqdm(bar_format="{desc}", leave=False)
            parts = [f"fairopt: {self.stage}", detail, f"{elapsed_seconds:.0f}{self._limit_text} s"]
            self._bar.set_description_str(", ".join(filter(None, parts)), refresh=False)
            self._bar.update()

    def clear_line(self) -> None:
        if self._bar is not None:
            with suppress(ValueError, OSError):
                self._bar.close()


def _is_progress_enabled() -> bool:
    """Follow FAIROPT_PROGRESS if it is set; otherwise require a terminal or a notebook."""
    if sys.stderr is None:
        return False
    if (setting := os.environ.get("FAIROPT_PROGRESS")) is not None:
        return setting != "0"
    return "ipykernel" in sys.modules or sys.stderr.isatty()
