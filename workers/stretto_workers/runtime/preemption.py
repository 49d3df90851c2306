"""Whether a step's thread takes a core from another as soon as it wakes.

In a busy worker that other has the GIL, so the woken thread could only go back to sleep. In a quiet worker it must
preempt, or on a loaded machine each reply from Redis would wait for the next clock tick.
"""

import os
import sys
import threading
from contextlib import suppress

_thread = threading.local()


def set_preempting(preempting: bool) -> None:
    """For this thread, and what it starts. A policy that an operator has given the process is left alone."""
    if sys.platform == "linux" and preempting != getattr(_thread, "preempting", True):
        _thread.preempting = preempting
        with suppress(OSError):  # a sandbox may refuse
            if os.sched_getscheduler(os.getpid()) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_OTHER if preempting else os.SCHED_BATCH, os.sched_param(0))
