"""Putting a fault into the product on purpose, and finding a history that notices it."""

import contextlib
import itertools
import logging
import sys
from unittest import mock


class Mutations:
    """The faults for one kind of history. Each is looked for in its own seed, and then in the first `most`."""

    def __init__(self, history, most):
        self._history, self._most = history, most
        self._faults, self.seeds = {}, {}

    def add(self, check, owner, name, seed, also=None):
        """The function replaces `owner.name`, and gets the real one first. `also` removes a second defence."""

        def register(replacement):
            real = getattr(owner, name)
            changed = mock.patch.object(owner, name, lambda *given, **named: replacement(real, *given, **named))
            self._faults[replacement.__name__] = check, changed, also or contextlib.nullcontext()
            self.seeds[replacement.__name__] = seed
            return replacement

        return register

    def seed_that_notices(self, name):
        check, changed, also = self._faults[name]
        seeds = itertools.chain([self.seeds[name]], range(self._most))
        with changed, also:
            return next((seed for seed in seeds if check in self._history(seed).play().promises.broken), None)

    def print_seeds(self):
        """For the faults that the command line names, or for all."""
        logging.disable(logging.WARNING)
        for name in sys.argv[1:] or self.seeds:
            print(name, self.seed_that_notices(name), flush=True)
