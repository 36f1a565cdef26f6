"""The combinations of accelerator, zone and provisioning that a run may get. Each is a copy of its settings."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tpustack.spec import sweep, trc
from tpustack.spec.catalog.accelerators import GENERATIONS, TPU, Accelerator
from tpustack.spec.names import region_of
from tpustack.spec.problems import Problem
from tpustack.spec.run_spec import provisioning_of, zone_of
from tpustack.spec.settings import ANY, FLEX_START, RESERVED, SPOT, Settings

MOST_CANDIDATES = 100  # each has a whole description of its machine in the plan, which every tick reads
SHOWN_ZONES = 6


@dataclass
class Candidates:
    listed: list[Settings]  # the preferred one first
    notes: list[str] = field(default_factory=list)  # what was left out, and why


def accelerators_of(settings: Settings) -> list[Accelerator]:
    first = settings.accelerator
    return [replace(first, fallbacks=()), *first.fallbacks] if first else []


def has_choices(settings: Settings) -> bool:
    return bool(settings.zones) or len(settings.provisioning) > 1 or len(accelerators_of(settings)) > 1


def in_home_zone(settings: Settings) -> list[Settings]:
    """Each accelerator with each provisioning. Where TPUs and other machines are listed, each gets its own settings."""
    if not (has_choices(settings) or settings.provisioning):
        return [settings]
    listed, ways = accelerators_of(settings), settings.provisioning or (provisioning_of(settings),)
    found = []
    for way in ways:
        for each in listed:
            if _is_sold(each, way) or not any(_is_sold(each, other) for other in ways):  # then a rule refuses it
                changes: dict[str, object] = {"accelerator": each, "spot": way == SPOT, "reserved": way == RESERVED}
                changes |= {"provisioning": (way,), **sweep.changes_for_kind(settings, each, listed)}
                found.append(settings.model_copy(update=changes))
    return found or [settings]


def _is_sold(accelerator: Accelerator, way: str) -> bool:
    if accelerator.family == "h100" and accelerator.chips < 8:
        return way == SPOT
    if way == FLEX_START:
        return bool(accelerator.generation and accelerator.generation.has_flex_start)
    return way != RESERVED or accelerator.kind == TPU


def zones_of(settings: Settings) -> list[str]:
    """Every zone that the file names or `any` stands for, with the home zone first."""
    zones = [zone_of(settings), *(zone for zone in settings.zones if zone != ANY)]
    if ANY in settings.zones and settings.trc:
        zones += (grant.zone for grant in settings.trc.grants)
    elif ANY in settings.zones:
        wanted = accelerators_of(settings)
        zones += (zone for each in wanted or GENERATIONS.values() for zone in each.zones)
    return list(dict.fromkeys(zones))


def find(settings: Settings) -> Candidates:
    """For settings that have an accelerator. The list is empty if nothing can be rented."""
    kinds = in_home_zone(settings)
    if not has_choices(settings):
        return Candidates(kinds)
    home, notes = zone_of(settings), list[str]()
    zones = zones_of(settings) if settings.zones else [settings.zone]
    placed = [kind.model_copy(update={"zone": zone}) for kind in kinds for zone in zones]
    offered = [each for each in placed if _is_offered(each)]
    if not offered and not (settings.zones or settings.trc):  # our list of zones may be out of date
        return Candidates(kinds)
    usable = [each for each in offered if not _obstacle(settings, zone_of(each))]
    for obstacle in dict.fromkeys(filter(None, (_obstacle(settings, zone_of(each)) for each in offered))):
        left_out = [zone_of(each) for each in offered if _obstacle(settings, zone_of(each)) == obstacle]
        notes.append(f"{_named(left_out)} will not be used: {obstacle}.")
    why = "the grant does not cover" if settings.trc else "Google does not list"
    for zone in [home, *(each for each in settings.zones if each not in (ANY, home))]:
        if all(zone_of(each) != zone for each in offered):
            notes.append(f"{zone} will not be used: {why} {_names(settings)} there.")
    for accelerator in accelerators_of(settings):
        if offered and all(each.accelerator != accelerator for each in offered):
            notes.append(f"{accelerator.name} will not be used: {why} it in any of the stack's zones.")
    ways = list(dict.fromkeys(map(provisioning_of, kinds)))
    usable.sort(key=lambda each: (ways.index(provisioning_of(each)), region_of(zone_of(each)) != region_of(home)))
    return Candidates(usable, notes)


def _is_offered(one: Settings) -> bool:
    """A grant counts for more than our list of zones. For GPUs and CPUs there is no list."""
    accelerator = one.accelerator
    assert accelerator
    if one.trc:
        return accelerator.kind == TPU and accelerator.chips * one.slices <= trc.chips(one)
    if accelerator.zones:
        return one.zone is None or one.zone in accelerator.zones
    return True


def _obstacle(settings: Settings, zone: str) -> str | None:
    """Why a run cannot go to a zone."""
    home = zone_of(settings)
    if zone != home and settings.disk:
        return f"a `disk` cannot leave {home}"
    if region_of(zone) == region_of(home):
        return None
    if settings.network.existing:
        return f"`network.existing` names a subnet only in {region_of(home)}"
    if any(data.mode == "stream" for data in settings.data.values()):
        return "streamed data would be read from another region again and again"
    if not settings.max_egress:
        return f"a run leaves {region_of(home)} only if `maxEgress` is above 0, to pay for copying its files"
    return None


def _named(zones: list[str]) -> str:
    zones = list(dict.fromkeys(zones))
    more = f" and {len(zones) - SHOWN_ZONES} more" if len(zones) > SHOWN_ZONES else ""
    return ", ".join(zones[:SHOWN_ZONES]) + more


def _names(settings: Settings) -> str:
    return " or ".join(each.name for each in accelerators_of(settings))


def problems(settings: Settings) -> Iterator[Problem]:
    """Of the settings as they were typed."""
    for name in ("spot", "reserved"):
        is_contradicted = getattr(settings, name) != (settings.provisioning == (name,))
        if settings.provisioning and name in settings.model_fields_set and is_contradicted:
            yield Problem(name, str(getattr(settings, name)).lower(), "differs from `provisioning`. Remove it.")
    if settings.max_egress is not None and not settings.zones:
        yield Problem("maxEgress", settings.max_egress, "has no effect without `zones`. Add that, or remove this.")
    listed = accelerators_of(settings)
    if len(listed) > 1 and sweep.ACCELERATOR not in settings.sweep:
        for key, value in (("hourlyPrice", settings.hourly_price), ("runtimeVersion", settings.runtime_version)):
            if value is not None:
                yield Problem(key, value, "would apply to every accelerator of the list. Remove it, or list only one.")
    if settings.disk and not settings.disk.type and len({each.disk_types[0] for each in listed}) > 1:
        yield Problem("disk", None, f"cannot be of one type that suits {_names(settings)}. Remove it, or list fewer.")


def choice_problems(settings: Settings) -> Iterator[Problem]:
    """For one run's settings, if it has choices."""
    if ANY in settings.zones and all(each.kind != TPU for each in accelerators_of(settings)):
        yield Problem("zones", ANY, "is only for TPUs, as tpustack has no list of zones for other machines. Name them.")
        return
    found = find(settings)
    if not found.listed:
        advice = "Change `accelerator`, `zones` or `provisioning`" + (" to a line of `trc`." if settings.trc else ".")
        key = "zones" if settings.zones else "accelerator"
        yield Problem(key, None, f"leaves nothing to rent. {' '.join(found.notes)} {advice}")
    elif len(found.listed) > MOST_CANDIDATES:
        count = f"{len(found.listed):,} candidates, and a run may have {MOST_CANDIDATES}"
        yield Problem("zones", None, f"makes {count}. List fewer zones, accelerators or kinds of provisioning.")
