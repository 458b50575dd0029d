"""The order of a few neighbouring steps, as a problem in plain integers."""

from typing import NamedTuple


class Task(NamedTuple):
    after: tuple[int, ...]  # the tasks that must come before it
    overwritable: tuple[int, ...] = ()  # the loads that its output may replace, if it is their last user
    idle_cycles: int = 0  # of the weights' bus while it runs
    wanted_cycles: int = 0  # that it is faster by, if so much of its weights came early


class Load(NamedTuple):
    """A value that some of the tasks touch."""

    size_bytes: int
    users: tuple[int, ...]
    is_live_before: bool
    is_live_after: bool


class Neighbourhood(NamedTuple):
    """The tasks are given in an order that can run."""

    tasks: tuple[Task, ...]
    loads: tuple[Load, ...]
    other_bytes: int  # that are live throughout, and untouched

    def has_freedom(self) -> bool:
        return any(number - 1 not in task.after for number, task in enumerate(self.tasks) if number)


class Prefetching(NamedTuple):
    """What turns the objective from the peak into cycles."""

    cap_bytes: int
    transfer_rate: tuple[int, int]
    prefetched_cycles: int  # before the first task
    later_cycles: int  # that steps after the last could use
