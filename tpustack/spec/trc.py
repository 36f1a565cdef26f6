"""The TPU Research Cloud: whether a request lies inside the grant, and so is free."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime

from tpustack.spec.catalog import accelerators, prices
from tpustack.spec.catalog.accelerators import TPU, Accelerator
from tpustack.spec.names import region_of
from tpustack.spec.problems import Problem
from tpustack.spec.settings import Grant, Settings

MARGIN_TICKS = 15  # runs end this long before the grant does; the backstop and a slow deletion fit in it
STILL_BILLED = "The bucket, disks, NAT, traffic between regions and the supervisor are still billed."


def shown(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%d %H:%M UTC")


def chips(settings: Settings) -> int:
    """How many the grant has for this request. A rehearsal that names no zone may use any."""
    assert settings.trc and settings.accelerator
    by_zone: dict[str, int] = {}
    for grant in settings.trc.grants:
        if grant.type == settings.accelerator.family and grant.spot == settings.spot and _is_granted(settings):
            by_zone[grant.zone] = by_zone.get(grant.zone, 0) + grant.chips
    return by_zone.get(settings.zone, 0) if settings.zone else max(by_zone.values(), default=0)


def _is_granted(settings: Settings) -> bool:
    """A grant is for the TPU API, on demand or spot."""
    return not (settings.reserved or "flex-start" in settings.provisioning or settings.api == "compute")


def problems(settings: Settings, now: float, is_only_candidate: bool = True) -> Iterator[Problem]:
    grant, accelerator = settings.trc, settings.accelerator
    if grant is None or accelerator is None:
        return
    if settings.create_project:
        yield Problem(
            "createProject", None, "cannot be combined with trc: a grant is tied to a project that exists. Remove it."
        )
    if settings.hourly_price is not None:
        yield Problem("hourlyPrice", settings.hourly_price, "has no effect with trc, where TPUs are free. Remove it.")
    if now >= grant.expires - MARGIN_TICKS * 60 * (settings.target == "gcp"):
        when = "has passed" if now >= grant.expires else f"is under {MARGIN_TICKS} minutes away"
        advice = "Nothing is free any more: ask for an extension and change the date, or remove trc to pay."
        yield Problem("trc.expires", shown(grant.expires), f"{when}. {_would_cost(settings)} {advice}")
    elif is_only_candidate and (accelerator.kind != TPU or accelerator.chips * settings.slices > chips(settings)):
        advice = f"The nearest free request has {_nearest(settings)}. Or remove trc to pay."
        yield Problem(
            "accelerator", accelerator.name, f"is outside trc: {_why(settings)}. {_would_cost(settings)} {advice}"
        )


def _why(settings: Settings) -> str:
    assert settings.trc and settings.accelerator
    family = settings.accelerator.family
    same = [each for each in settings.trc.grants if each.type == family]
    here = [each for each in same if settings.zone in (None, each.zone)]
    if not same:
        return f"the grant has no {family}"
    if not here:
        return f"the grant's {family} is in {' and '.join(sorted({each.zone for each in same}))}, not {settings.zone}"
    if not chips(settings):
        tiers = " or ".join(sorted({"spot" if each.spot else "on demand" for each in here}))
        asked = "reserved" if settings.reserved else "spot" if settings.spot else "on demand"
        asked = asked if settings.reserved or _is_granted(settings) else "flex-start, or Compute Engine"
        return f"the grant's {family} is {tiers}, and this is {asked}"
    return f"it has {settings.accelerator.chips} chips, and the grant {chips(settings)}"


def _would_cost(settings: Settings) -> str:
    assert settings.accelerator
    hourly = prices.hourly(settings.accelerator, region_of(settings.zone or "us-central1-b"), settings.machine_type)
    most = min(hourly * settings.max_duration / 3600, settings.max_cost or math.inf)
    return f"It would cost ${hourly:,.2f} an hour, and up to ${most:,.2f} a run (on-demand prices of {prices.DATE})."


def _nearest(settings: Settings) -> str:
    """The fewest changes, where the same generation counts for most and then the closest size."""
    assert settings.trc and settings.accelerator
    asked = settings.accelerator

    def changes(grant: Grant, size: Accelerator) -> list[str]:
        wanted = (
            (f"accelerator: {size.name}", size != asked),
            (f"gcp:zone: {grant.zone}", settings.zone not in (None, grant.zone)),
            (f"spot: {str(grant.spot).lower()}", grant.spot != settings.spot),
            ("reserved: false", settings.reserved),
            ("no flex-start", "flex-start" in settings.provisioning),
            ("api: tpu", settings.api == "compute"),
            ("slices: 1", settings.slices > 1),
        )
        return [change for change, needed in wanted if needed]

    def distance(offer: tuple[Grant, Accelerator]) -> tuple[bool, int, float]:
        size = offer[1]
        return size.family != asked.family, len(changes(*offer)), abs(math.log(size.chips / max(asked.chips, 1)))

    offers = [(grant, size) for grant in settings.trc.grants for size in accelerators.sizes(grant.type, grant.chips)]
    return ", ".join(changes(*min(offers, key=distance)))
