"""Reading machines through the listings of Google's APIs."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tpustack.cloud import parallel
from tpustack.cloud.api import Api, ApiError
from tpustack.machines import refusals
from tpustack.machines.driver import UNKNOWN, Body, MachineState
from tpustack.record.plan import Slot


class Collection:
    """One listing of a zone, in which many machines can be looked up."""

    def __init__(self, api: Api, service: str, path: str, key: str) -> None:
        self._api, self._service, self._path = api, service, path
        self._error: ApiError | None = None
        self._items: dict[str, Body] = {}
        try:
            self._items = {item["name"].rpartition("/")[2]: item for item in api.pages(service, path, key)}
        except ApiError as error:
            self._error = error

    def find(self, name: str) -> Body | None:
        """A listing may be partial, so only a 404 on the machine itself means that it is gone."""
        if self._error:
            raise self._error
        return self._items.get(name) or self._api.find(self._service, f"{self._path}/{name}")


def states_of(slots: list[Slot], read: Callable[[Slot], MachineState]) -> list[MachineState]:
    def state_or_unknown(slot: Slot) -> MachineState:
        try:
            return read(slot)
        except ApiError as error:
            is_denied = refusals.from_status(error.message, error.status).permanent
            return MachineState(UNKNOWN, f"cannot see {slot.name}: {error}", is_denied=is_denied)

    return parallel.each(state_or_unknown, slots)


def pages_of_all_zones(api: Api, service: str, path: str, unreachable: set[str]) -> Iterator[Body]:
    for page in api.each_page(service, path):
        unreachable.update(page.get("unreachable", []), page.get("unreachables", []))
        yield page
