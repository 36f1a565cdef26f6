"""What each API offers for each accelerator, and the nearest choice when it does not."""

from collections.abc import Iterator

from tpustack.record.candidate import COMPUTE_API, TPU_API
from tpustack.spec.catalog.accelerators import GENERATIONS, Accelerator, Generation, sizes

Objection = tuple[str, str]  # a setting, and what is wrong with its value
_API_NAMES = {TPU_API: "the Cloud TPU API", COMPUTE_API: "Compute Engine"}


def objections(
    accelerator: Accelerator, api: str, slices: int, flex_start: bool, secure_boot: bool
) -> Iterator[Objection]:
    """`api` is the one that was chosen, or the default."""
    generation, name = accelerator.generation, accelerator.name
    if api not in (generation.apis if generation else (COMPUTE_API,)):
        other = _nearest(accelerator, [each for each in GENERATIONS.values() if api in each.apis])
        yield "api", f"cannot rent {name}: {_API_NAMES[api]} does not offer it. Remove it, or use {other}."
    if flex_start and not (generation and generation.has_flex_start):
        other = _nearest(accelerator, [each for each in GENERATIONS.values() if each.has_flex_start])
        yield "provisioning", f"is not offered for {name}. Use spot or on-demand, or use {other}."
    if slices > 1 and not (generation and generation.has_multislice):
        other = _nearest(accelerator, [each for each in GENERATIONS.values() if each.has_multislice])
        yield "slices", f"is not offered for {name}. Remove it, or use {other}."
    elif slices > 1 and api != TPU_API:
        yield "slices", f"is offered only through {_API_NAMES[TPU_API]}. Use api: tpu, or one larger slice."
    if secure_boot and accelerator.family == "tpu7x":
        yield (
            "secureBoot",
            f"is not offered for {name}. Remove it, or use {_nearest(accelerator, [GENERATIONS['v6e']])}.",
        )


def _nearest(accelerator: Accelerator, offered: list[Generation]) -> str:
    """The closest generation, with about as many chips. For v5e that is v6e, which is built alike."""
    if accelerator.family == "v5e" and GENERATIONS["v6e"] in offered:
        return sizes("v6e", accelerator.chips)[-1].name
    families = list(GENERATIONS)
    place = families.index(accelerator.family if accelerator.generation else "v5e")
    family = min(
        (each for each in families if GENERATIONS[each] in offered), key=lambda each: abs(families.index(each) - place)
    )
    return sizes(family, max(accelerator.chips, 4))[-1].name
