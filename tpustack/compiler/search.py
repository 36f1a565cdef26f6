"""Finds the largest batch that fits, in few compiles."""

from collections.abc import Callable
from typing import NamedTuple

MOST_TRIES = 16
_GUIDED_TRIES = 5


class Trial(NamedTuple):
    fits: bool
    load: float | None  # the memory needed, as a share of what there is


def largest(size: int, refused: Trial, attempt: Callable[[int], Trial]) -> tuple[int, int]:
    """The largest size found to fit, or 0, and the smallest found not to. They are neighbours unless tries ran out.

    Memory grows about in line with the batch, so the first tries go where a line through the last refusals meets the
    limit. A clear refusal is also far quicker than a whole compile. Once a try fits with room to spare, a line through
    those that fit leads on, unless it is flat: near the limit the compiler recomputes what it cannot keep. Either line
    can mislead, so enough tries are kept to finish by halving.
    """
    low, high, loads = 0, size, {0: 0.0, size: refused.load}
    fitting: dict[int, float | None] = {0: 0.0}
    stride = 1
    for number in range(MOST_TRIES):
        if high - low <= 1:
            break
        guess, middle = _crossing(loads), (low + high) // 2
        halving_needs_the_rest = high - low > 2 ** (MOST_TRIES - number - 1)
        if guess is None or (number >= _GUIDED_TRIES and halving_needs_the_rest):
            guess = middle
        elif low and guess <= low and (roomier := _crossing(fitting) or high) > low + stride:
            guess = roomier if roomier < high else middle
        elif guess <= low:
            guess, stride = min(low + stride, middle), stride * 2
        elif guess >= high:
            guess, stride = max(high - stride, middle), stride * 2
        trial = attempt(guess)
        if trial.fits:
            low, fitting[guess] = guess, trial.load
        else:
            high, loads[guess] = guess, trial.load
    return low, high


def _crossing(loads: dict[int, float | None]) -> int | None:
    (far, far_load), (near, near_load) = list(loads.items())[-2:]
    if far_load is None or near_load is None or (slope := (near_load - far_load) / (near - far)) <= 0:
        return None
    return int(near - (near_load - 1) / slope)
