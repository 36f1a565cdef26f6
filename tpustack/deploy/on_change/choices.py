"""What `keep` and `resume` make of one stage's new requests. Nothing here makes a call."""

import collections
import json
from collections.abc import Sequence
from dataclasses import replace

from tpustack.deploy.on_change.stake import Work, at_stake
from tpustack.deploy.run_id import resumed_id
from tpustack.record.ledger import SUCCEEDED
from tpustack.record.plan import Origin, Request
from tpustack.spec import sweep


class Impossible(Exception):
    """Why a choice cannot be followed, as the end of a sentence."""


def predecessors(deployed: Sequence[Work], wanted: Sequence[Request], swept: Sequence[str]) -> dict[str, Work]:
    """For each new run's id, the deployed run that has the same values of the sweep, if exactly one has."""

    def values(request: Request) -> str:
        rented, params = request.machine.candidate.accelerator, request.job.params
        found = [rented if name == sweep.ACCELERATOR else sweep.find(params, name) for name in swept]
        return json.dumps(found, sort_keys=True)

    olds = collections.defaultdict(list)
    for work in deployed:
        olds[values(work.request)].append(work)
    return {request.id: same[0] for request in wanted if len(same := olds[values(request)]) == 1}


def as_resumed_before(deployed: Sequence[Request], wanted: Sequence[Request]) -> list[Request]:
    """A run that `resume` has started stays the stack's run until the job changes again, whatever `onChange` is."""
    sources = {each.origin.job_id: each.origin.resumed_from for each in deployed if each.origin}
    return [_continuing(each, source) if (source := sources.get(each.id)) else each for each in wanted]


def resumed(deployed: Sequence[Work], wanted: Sequence[Request], swept: Sequence[str]) -> list[Request]:
    """Raises Impossible."""
    losing, paired = {loss.work.id for loss in at_stake(deployed, wanted)}, predecessors(deployed, wanted, swept)
    requests = []
    for request in wanted:
        old = paired.get(request.id)
        if old and old.id in losing and old.last_saved and not _names_another_source(request, old):
            request = _continuing(request, old.last_saved.id)
        requests.append(request)
    if left := at_stake(deployed, requests):
        raise Impossible(_why_not_resumed(left[0].work, paired))
    return requests


def kept(deployed: Sequence[Work], wanted: Sequence[Request], swept: Sequence[str]) -> list[Request]:
    """The deployed jobs on the new machines. Raises Impossible."""
    paired = predecessors(deployed, wanted, swept)
    if not len({each.id for each in paired.values()}) == len(wanted) == len(deployed):
        raise Impossible("the values of `sweep` have changed")
    return [_with_job_of(paired[request.id], request) for request in wanted]


def _continuing(request: Request, source: str) -> Request:
    return request.as_run(resumed_id(request.id, source), request.job.params, Origin(request.id, source))


def _names_another_source(request: Request, old: Work) -> bool:
    """Whether the user has written a new `resumeFrom`, which must not be overridden."""
    *_, first = old.lineage()
    return request.job.resume_from not in (None, first.request.job.resume_from)


def _why_not_resumed(work: Work, paired: dict[str, Work]) -> str:
    if work.id not in {each.id for each in paired.values()}:
        return f"no new run takes the place of {work.id}"
    return "`resumeFrom` names another run" if work.last_saved else f"run {work.id} has not saved any file"


def _with_job_of(work: Work, new: Request) -> Request:
    old = work.request
    if new.id == old.id:
        return new
    if missing := sorted(new.jobs.keys() - old.jobs.keys()):
        raise Impossible(f"the deployed job has no packages for {missing[0]}")
    if _tensorflow_of(old) != _tensorflow_of(new):
        raise Impossible("the machine's runtime follows the version of TensorFlow, which has changed")
    if not old.job.environment.key:
        raise Impossible("an early release of tpustack deployed the job")
    if (url := _changed_data(old, new)) and work.run.state != SUCCEEDED and not work.run.current:
        raise Impossible(f"{url} no longer holds the data that the job had")
    return replace(
        new,
        id=old.id,
        jobs={
            name: replace(old.jobs[name], secrets=job.secrets, outputs=job.outputs) for name, job in new.jobs.items()
        },
        origin=replace(old.origin or Origin(), kept_against=new.id),
    )


def _tensorflow_of(request: Request) -> str | None:
    return request.job.framework_version if request.job.framework == "tensorflow" else None


def _changed_data(old: Request, new: Request) -> str | None:
    """An address that a new machine would read other data from."""
    versions = {each.url: each.version for each in new.job.inputs}
    changed = (each for each in old.job.inputs if each.version and versions.get(each.url, each.version) != each.version)
    return next((each.url.partition("?")[0] for each in changed), None)
