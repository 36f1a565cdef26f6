"""From `submit` to a run that has ended, on the simulated cloud."""

import dataclasses

import pytest

from tests.support.pool_world import PoolWorld, stack_file
from tests.support.scripted_hosts import Script
from tests.support.world import FOREVER, HOME_A, HOME_B, HOUR, TICK, World, chain, seeds
from tpustack.cloud.api import NO_ANSWER, ApiError
from tpustack.record.plan import POOL_PROTOCOL, Input
from tpustack.spec.problems import BadInput, Error
from tpustack.supervisor.rules.submissions import RECENT_RUNS


def request_of(world, run_id):
    return world.results.run(run_id).request.get()


def test_an_idle_pool_rents_nothing_and_each_submission_is_a_new_run():
    world = PoolWorld().up()
    world.wait(HOUR)
    assert not world.creates
    ids = [*world.submit(), *world.submit(), *world.submit("bo", ["python", "a b.py", "$PRICE"])]
    world.settle()
    assert len(set(ids)) == 3 and world.states == ["succeeded"] * 3
    assert [world.status_of(each).history.owner for each in ids] == ["ada", "ada", "bo"]
    assert request_of(world, ids[2]).job.run == "python 'a b.py' '$PRICE'"
    assert f"--run {ids[2]}" in world.status.advice


def test_an_argument_that_names_a_variable_of_the_job_needs_a_shell():
    world = PoolWorld().up()
    for argument in ("$MODEL_DIR/m.npz", "--lr=${PARAM_LR}"):
        with pytest.raises(BadInput, match="one pair of single quotes"):
            world.submit("ada", ["python", "train.py", "-c", "config.yaml", argument])
    assert not world.control.submitted()
    for command in (['train "$MODEL_DIR"'], ["/bin/bash", "-ce", 'train "$MODEL_DIR"']):
        assert 'train "$MODEL_DIR"' in request_of(world, *world.submit("ada", command)).job.run


def test_a_job_takes_the_pools_settings_as_defaults():
    world = PoolWorld(params={"opt": {"lr": 1, "beta": 2}, "seed": 3}, env={"A": "a"}).up()
    (run,) = world.submit(**{"params.opt.lr": 0.1, "env.B": "b"})
    job = request_of(world, run).job
    assert job.params == {"opt": {"lr": 0.1, "beta": 2}, "seed": 3} and job.env == {"A": "a", "B": "b"}


def test_a_warm_machine_goes_to_the_next_submission_in_one_tick():
    world = PoolWorld(keepAlive=HOUR).up()
    world.until_all("succeeded", *world.submit())
    world.wait(TICK)
    (second,) = world.submit("bo")
    world.tick()
    assert world.ledger.runs[second].current.lease.reused
    world.until_all("succeeded", second)
    assert world.boots == 1


@pytest.mark.parametrize("status", [NO_ANSWER, 503])
def test_a_submission_whose_answers_are_lost_runs_once(status):
    def lose(call):
        if call.startswith("storage PUT"):
            raise ApiError(status, "the answer was lost")

    world = PoolWorld().up()
    world.line.afterwards = lose
    ids = world.submit()
    world.settle()
    assert [start.run for start in world.starts] == ids


def test_submit_says_so_if_it_cannot_know_whether_the_job_is_queued():
    def refuse(call):
        if "PUT control/submissions" in call:
            raise ApiError(503, "it is down")

    world = PoolWorld().up()
    world.line.interfere = refuse
    with pytest.raises(Error, match=r"not known whether exp-\w+ is in the queue.*tpustack status -s exp"):
        world.submit()


def test_past_runs_cost_a_tick_nothing_and_a_late_copy_of_a_submission_starts_none():
    def calls_of_a_tick():
        calls = []
        world.tick(before=calls.append)
        return len(calls), len(world.ledger.runs)

    world, counts = PoolWorld().up(), []
    world.default_script = Script(after=20)
    for _ in range(2):
        for _ in range(RECENT_RUNS + 2):
            world.submit()
        world.settle()
        world.wait(3 * TICK)
        counts.append(calls_of_a_tick())
    assert counts[0] == counts[1] and counts[0][1] == RECENT_RUNS
    first = world.requests[0].id
    assert first not in world.ledger.runs
    world.control.submission(first).put(world.results.submission(first).get())
    cost = world.ledger.cost
    world.wait(10 * TICK)
    assert len(world.starts) == len(world.requests) and world.ledger.cost == pytest.approx(cost)
    assert first not in world.control.submitted()


def test_a_stack_file_is_submitted_with_its_stages_and_its_sweep():
    world = PoolWorld(accelerator=["v6e-8", "cpu"], hourlyPrice=None).up()
    stages = chain({"accelerator": "cpu"}, {"sweep": seeds(3), "maxParallel": 2})
    ids = world.submit(source=stack_file(run="go $PARAMS", stages=stages, network={"externalIps": True}))
    world.settle()
    assert world.states == ["succeeded"] * 4 and world.started == ids
    runs = [status.history for status in world.statuses]
    assert [run.attempts[0].lease.accelerator for run in runs] == ["cpu", "v6e-8", "v6e-8", "v6e-8"]
    assert [run.values for run in runs[1:]] == [{"seed": 0}, {"seed": 1}, {"seed": 2}]
    assert ids[0] in request_of(world, ids[1]).job.inputs[0].url
    assert world.starts[3].at > world.finished[ids[1]] - 1 and world.starts[2].at < world.finished[ids[1]]
    assert world.deployed.run_ids(runs[0].submission) == ids


def test_a_job_that_names_no_accelerator_never_gets_the_pools_cpu():
    world = PoolWorld(accelerator=["v6e-8", "cpu"], hourlyPrice=None).up()
    (run,) = world.submit()
    assert [each.candidate.accelerator for each in world.control.queued(run).requests[run].machines] == ["v6e-8"]


def test_a_job_chooses_among_the_pools_zones():
    world = PoolWorld(zones=[HOME_B]).up()
    world.until_all("succeeded", *world.submit(zones=HOME_B))
    assert world.asked == [HOME_B]


@pytest.mark.parametrize(
    ("settings", "line"),
    [
        ({"accelerator": "v6e-16"}, "tpustack:accelerator: [v6e-8, v6e-16]"),
        ({"accelerator": ["v6e-8", "v6e-4"]}, "tpustack:accelerator: [v6e-8, v6e-4]"),
        ({"zones": HOME_B}, f"tpustack:zones: [{HOME_A}, {HOME_B}]"),
        ({"spot": True}, "tpustack:provisioning: [on-demand, spot]"),
        ({"maxDuration": 3 * HOUR}, "tpustack:maxDuration: 3h"),
        ({"stallTimeout": "off"}, "tpustack:stallTimeout: off"),
        ({"keepAlive": 600}, "tpustack:keepAlive: 10m"),
        ({"secrets.KEY": "other"}, "tpustack:secrets: {KEY: other}"),
        ({"data": "gs://elsewhere/set"}, "tpustack:data: {NAME: gs://elsewhere/set}"),
        ({"runtimeVersion": "tpu-other"}, "tpustack:runtimeVersion: tpu-other"),
        ({"hourlyPrice": 1}, "tpustack:hourlyPrice: 1"),
        ({"network.externalIps": True}, "tpustack:network: {externalIps: true}"),
    ],
)
def test_submit_refuses_what_the_pool_lacks_with_the_line_that_it_needs(settings, line):
    world = PoolWorld().up()
    world.connection.store("elsewhere").write("set/shard", b"data")
    with pytest.raises(BadInput) as refused:
        world.submit(**settings)
    assert f"`{line}`" in str(refused.value)
    assert not world.control.submitted() and not world.results.run_ids()


def forged(world, change):
    """A submission that no `submit` has checked."""
    (run,) = world.submit()
    record = world.control.submission(run)
    record.put(change(record.get()))
    return run


def with_run(**changes):
    return lambda each: dataclasses.replace(each, runs=[dataclasses.replace(each.runs[0], **changes)])


def with_job(**changes):
    return lambda each: with_run(jobs={"v6e-8": dataclasses.replace(each.runs[0].job, **changes)})(each)


def with_machine(**changes):
    return lambda each: with_run(machines=[dataclasses.replace(each.runs[0].machine, **changes)])(each)


def in_another_zone(each):
    return with_machine(candidate=dataclasses.replace(each.runs[0].machine.candidate, zone=HOME_B))(each)


def with_more_time(each):
    return dataclasses.replace(each, limits={"": dataclasses.replace(each.limits[""], max_duration=9 * HOUR)})


def with_input(each):
    return with_job(inputs=[Input("x", "gs://private/set")])(each)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (in_another_zone, "tpustack:zones: ["),
        (with_more_time, "tpustack:maxDuration: 9h"),
        (with_job(secrets={"K": "projects/some-project/secrets/webhook/versions/1"}), "tpustack:secrets: {K: webhook}"),
        (with_input, "tpustack:data: {x: gs://private/set}"),
        (with_run(id="other-stack-0123456789"), "not its own"),
        (with_run(after=["exp-0123456789"]), "damaged"),
        (with_run(machines=[]), "damaged"),
        (with_run(jobs={}), "damaged"),
        (lambda each: dataclasses.replace(each, limits={}), "damaged"),
        (lambda each: dataclasses.replace(each, protocol=POOL_PROTOCOL + 1), "upgrade the pool with `pulumi up`"),
        (lambda each: dataclasses.replace(each, protocol=POOL_PROTOCOL - 1), "upgrade tpustack"),
    ],
)
def test_the_supervisor_refuses_it_too_and_no_other_job_is_harmed(change, reason):
    world = PoolWorld().up()
    bad, (good,) = forged(world, change), world.submit("bo")
    world.settle()
    assert world.states == ["failed", "succeeded"] and world.started == [good]
    assert reason in world.status_of(bad).reason
    assert not world.status_of("other-stack-0123456789")


def test_a_submission_cannot_describe_its_own_machine_or_price():
    world = PoolWorld().up()
    forged(world, with_machine(body={"serviceAccount": {"email": "owner@example.org"}}, hourly=0.0, grant="all"))
    world.settle()
    assert "owner@example.org" not in str(world.calls) and world.status.cost >= world.bill > 0


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b'{"format": 2}', b'{"format": 9}', b"[" * 100_000])
def test_objects_that_are_no_submissions_harm_nothing(content):
    world = PoolWorld().up()
    for name in ("exp-0123456789", "../x", "other-0123456789"):
        world.control.store.write(f"submissions/{name}", content)
    world.until_all("succeeded", *world.submit())
    assert world.state_of("exp-0123456789") == "failed" and not world.ledger.trouble
    assert set(world.control.submitted()) == {"exp-0123456789", world.run_id}


def test_a_submission_cannot_take_over_anothers_run():
    world = PoolWorld().up()
    world.default_script = FOREVER
    (victim,) = world.submit()
    world.until_all("running", victim)
    thief = forged(world, with_run(id=victim))
    world.wait(3 * TICK)
    assert (world.state_of(victim), world.state_of(thief)) == ("running", "failed")


def test_submit_says_which_side_to_upgrade_and_what_is_no_pool():
    world = PoolWorld().up()
    for protocol, advice in ((POOL_PROTOCOL + 1, "Upgrade tpustack on this"), (0, "Upgrade it with `pulumi up")):
        world.commit(dataclasses.replace(world.plan, pool=dataclasses.replace(world.plan.pool, protocol=protocol)))
        with pytest.raises(BadInput, match=advice):
            world.submit()
    with pytest.raises(BadInput, match="is not deployed"):
        PoolWorld().submit()
    world.stack = World().stack
    with pytest.raises(BadInput, match="is not a pool"):
        world.submit()


def test_again_repeats_a_run_with_its_own_job_and_limits():
    world = PoolWorld(env={"A": "old"}).up()
    world.results.store.write("data/set/shard", b"1")
    data = f"gs://{world.stack.bucket}/data/set"
    (first,) = world.submit(command="first", maxDuration=HOUR, data=data, **{"params.a": 1, "params.b": 2})
    world.settle()
    world.up(env={"A": "new", "B": "b"}, run="other")
    (second,) = world.submit("bo", again=first, **{"params.b": 3})
    world.settle()
    old, new = request_of(world, first), request_of(world, second)
    assert new.job == dataclasses.replace(old.job, params={"a": 1, "b": 3}) and new.provenance.owner == "bo"
    assert world.status.state == "succeeded" and world.status.history.ticket.limits.max_duration == HOUR
    with pytest.raises(BadInput, match=r"setup: cannot change.*--code"):
        world.submit(again=first, setup="true")
    world.results.store.write("data/set/shard", b"22")
    with pytest.raises(BadInput, match="has changed"):
        world.submit(again=first)
