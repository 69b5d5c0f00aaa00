"""Windows refuses to replace or delete a file that is open, and to open one that is being replaced."""

import errno
import os
import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")
IS_HOST = os.name == "nt"
_PAUSES = (0.001, 0.003, 0.01, 0.03, *[0.05] * 20)  # about a second; a reader holds a file for milliseconds


def when_not_in_use(action: Callable[[], Result]) -> Result:
    for pause in _PAUSES:
        try:
            return action()
        except OSError as error:
            # A Windows share that is mounted elsewhere says EBUSY.
            if not (IS_HOST and isinstance(error, PermissionError)) and error.errno != errno.EBUSY:
                raise
        time.sleep(pause)
    return action()
