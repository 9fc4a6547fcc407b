import time


def timed(function, *args):
    """Return the seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def best_seconds(function, *args, repeats=5):
    return min(timed(function, *args)[0] for _ in range(repeats))
