"""Shows a command's output again whenever it changes."""

import contextlib
import io
import sys
import time
from collections.abc import Callable

from rich.console import Console
from rich.live import Live
from rich.text import Text

from tpustack.cloud.api import ApiError


def watch(show: Callable[[], bool], seconds: float) -> None:
    """`show` prints the view, and returns whether it is final. A terminal is redrawn, and a pipe gets each new view."""
    if not sys.stdout.isatty():
        _repeat(show, seconds, lambda text: print(text, end="", flush=True))
        return
    with Live(console=Console(), auto_refresh=False, redirect_stdout=False, redirect_stderr=False) as live:
        _repeat(show, seconds, lambda text: live.update(Text(text.strip("\n")), refresh=True))


def _repeat(show: Callable[[], bool], seconds: float, draw: Callable[[str], None]) -> None:
    view = drawn = ""
    while True:
        try:
            with contextlib.redirect_stdout(io.StringIO()) as output:
                is_final = show()
            view = text = output.getvalue()
        except ApiError as error:
            if not view:
                raise
            is_final, text = False, f"{view}This view is out of date, and is tried again: {error}\n"
        if text != drawn:
            draw(drawn := text)
        if is_final:
            return
        time.sleep(seconds)
