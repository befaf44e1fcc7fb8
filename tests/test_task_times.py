"""The benchmark's replay of a run on more workers."""

from benchmarks.task_times import Event, Task, Trace


def test_a_task_waits_for_a_worker_and_for_what_the_command_had_awaited():
    fits = [Event(2, "submit", 0), Event(0, "submit", 1), Event(0, "result", 0), Event(0, "result", 1)]
    scoring = [Event(1, "submit", 2), Event(0, "result", 2), Event(0.5, "end")]
    trace = Trace(fits + scoring, {0: Task("fit", 4), 1: Task("fit", 3), 2: Task("score", 5)})
    assert [trace.replay(count) for count in (1, 2, 30)] == [15.5, 12.5, 12.5]
