"""The budget of one call of ``settle``, and the shares of it that its stages get.

The budget is processor time: that of the calling thread and of the solver. Imports and garbage
collection are left out, since they depend on what ran before. So a busy machine takes longer to
give the same verdict. The wall clock is only a backstop.
"""

import gc
import importlib
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from egs_theory._engine.patching import replaced

_WALL_FACTOR, _WALL_GRACE = 30, 5
_TICK = 0.25
_OBJECTS_PER_COLLECTION = 50_000
_CLEANING_UP = {"__enter__", "__exit__", "__del__"}


class OutOfTime(BaseException):
    """Not an ``Exception``, so that neither a claim nor the engine takes it for a claim's error."""


class _Meter(threading.local):
    """What is added to this thread's two clocks, and why they are not counting, if they are not."""

    processor = wall = 0.0
    pauses = 0
    paused_at = 0.0, 0.0
    asking_solver = False

    def readings(self) -> tuple[float, float]:
        processor, wall = self.paused_at if self.pauses else (time.thread_time(), time.monotonic())
        return processor + self.processor, wall + self.wall

    def pause(self) -> None:
        if not self.pauses:
            self.paused_at = time.thread_time(), time.monotonic()
        self.pauses += 1

    def resume(self) -> None:
        if self.pauses == 1:
            self.processor -= time.thread_time() - self.paused_at[0]
            self.wall -= time.monotonic() - self.paused_at[1]
        self.pauses = max(0, self.pauses - 1)


_meter = _Meter()


def is_importing() -> bool:
    """Whether this thread is loading a module, whose doings are not the claim's."""
    return _meter.pauses > 0


class Clock:
    def __init__(self, seconds: float) -> None:
        processor, wall = _meter.readings()
        self._deadline = processor + seconds
        self._backstop = wall + _WALL_FACTOR * seconds + _WALL_GRACE
        self._next_look = 0.0

    @property
    def left(self) -> float:
        return max(0.0, min(self._deadline - _meter.readings()[0], self.wall_left))

    @property
    def wall_left(self) -> float:
        return max(0.0, self._backstop - _meter.readings()[1])

    def check(self) -> None:
        # Processor time is dear to read, and cannot pass faster than the wall clock's.
        if time.monotonic() >= self._next_look:
            left = self.left
            if not left:
                raise OutOfTime
            self._next_look = time.monotonic() + min(left, _TICK)

    def share(self, fraction: float) -> "Clock":
        return Clock(self.left * fraction)

    @contextmanager
    def asking_solver(self) -> Iterator[None]:
        _meter.asking_solver = True
        try:
            yield
        finally:
            _meter.asking_solver = False

    def charge(self, seconds: float) -> None:
        """Count the processor time of another process."""
        _meter.processor += seconds

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        """Stop code that never looks at the clock, such as a claim that loops or sleeps.

        Python delivers signals only to the main thread, and Windows has no such timer.
        """
        on_main_thread = threading.current_thread() is threading.main_thread()
        with _housekeeping_uncounted():
            if on_main_thread and hasattr(signal, "setitimer"):
                with self._ticking():
                    yield
            else:
                yield

    @contextmanager
    def _ticking(self) -> Iterator[None]:
        last, idle, report = time.thread_time(), 0, sys.unraisablehook

        def tick(_: int, frame: FrameType | None) -> None:
            nonlocal last, idle
            is_excused = is_importing() or _meter.asking_solver
            was_idle = time.thread_time() - last < _TICK / 200 and not is_excused
            last, idle = time.thread_time(), (idle + 1) * was_idle
            if is_excused:
                return
            self.charge(_TICK * (idle > 1))  # However busy the machine, only sleep is so idle.
            if not self.left and not _is_cleaning_up(frame):
                raise OutOfTime

        def report_others(unraisable: Any) -> None:
            # Python drops what is raised in a weak reference's callback. The next tick tries again.
            if unraisable.exc_type is not OutOfTime:
                report(unraisable)

        started = time.monotonic()
        handler = signal.signal(signal.SIGALRM, tick)
        pending, interval = signal.setitimer(signal.ITIMER_REAL, _TICK, _TICK)
        try:
            with replaced(sys, {"unraisablehook": report_others}):
                yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
            if pending:
                remaining = max(pending - (time.monotonic() - started), 0.001)
                signal.setitimer(signal.ITIMER_REAL, remaining, interval)


def _is_cleaning_up(frame: FrameType | None) -> bool:
    """To be cut short there would leave stand-ins, or torch's modes, in place."""
    while frame is not None and frame.f_code.co_name not in _CLEANING_UP:
        frame = frame.f_back
    return frame is not None


@contextmanager
def _housekeeping_uncounted() -> Iterator[None]:
    machinery: Any = importlib._bootstrap
    load = machinery._find_and_load  # Python calls it for each module that is not yet loaded.

    def uncounted_load(*arguments: Any) -> Any:
        _meter.pause()
        try:
            return load(*arguments)
        finally:
            _meter.resume()

    def around_collection(phase: str, _: Any) -> None:
        (_meter.pause if phase == "start" else _meter.resume)()

    thresholds = gc.get_threshold()
    # Formulas are many small objects with no cycles, so frequent collections find nothing.
    gc.set_threshold(thresholds[0] and max(thresholds[0], _OBJECTS_PER_COLLECTION))
    gc.callbacks.append(around_collection)
    try:
        with replaced(machinery, {"_find_and_load": uncounted_load}):
            yield
    finally:
        gc.callbacks.remove(around_collection)
        gc.set_threshold(*thresholds)
        _meter.pauses = 0  # An interruption may have come between a pause and its end.
