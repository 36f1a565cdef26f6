"""The list of what may happen in a history."""

FAULTS = range(1, 45)  # docs/contributing.md lists them
EVENTS = []


def event(*faults, weight=1):
    """`faults` are numbers from docs/contributing.md. An event returns False if it found nothing to hit."""

    def register(play):
        play.faults = faults
        EVENTS.extend([play] * weight)
        return play

    return register
