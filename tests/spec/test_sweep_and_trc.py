import math
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.stacks import stack
from tpustack.deploy import machine
from tpustack.deploy.requests import prepare
from tpustack.record.timeouts import Timeouts
from tpustack.spec import summary, sweep
from tpustack.spec.parsing import values
from tpustack.spec.problems import Problems
from tpustack.spec.warnings import stack_warnings

JOB = "run: echo $PARAMS"
GRANT = (
    "trc: {expires: 2099-01-31, grants: [{zone: us-central2-b, type: v4, chips: 32}, "
    "{zone: us-central2-b, type: v4, chips: 16, spot: true}, "
    "{zone: us-central1-a, type: v5litepod, chips: 64, spot: yes}]}"
)


def granted(*lines, zone="us-central2-b", accelerator="v4-8", grant=GRANT):
    return stack(grant, *lines, accelerator=accelerator, job=JOB).replace("zone: us-central1-b", f"zone: {zone}")


@pytest.fixture
def ids(read):
    return lambda *lines, **how: [
        each.id for each in prepare(read(stack(*lines, job=JOB), **how), None, print).requests
    ]


def test_a_sweep_makes_each_combination(read):
    swept = read(stack("params: {h: {a: 1}, z: 0}", "sweep: {h.b: [1e–4, 0.1], seed: [1, '2']}", "maxParallel: 3"))
    assert [run.settings.params for run in swept.runs] == [
        {"h": {"a": 1, "b": rate}, "z": 0, "seed": seed} for rate in (1e-4, 0.1) for seed in (1, "2")
    ]
    assert (swept.at_once, swept.hourly_cost, swept.worst_case_cost) == (3, 3 * 8, 4 * 8 * 24)


def test_a_run_keeps_its_id_when_it_joins_a_sweep_or_the_sweep_grows(ids):
    small = ids("sweep: {a: [1, 2], b: [x]}")
    assert ids("params: {b: x, a: 2}") == small[1:]
    assert set(small) < set(ids("sweep: {b: [y, x], a: [3, 2, 1]}", "maxParallel: 9", "maxCost: 9"))
    assert len(set(ids("sweep: {accelerator: [cpu, l4, v5e-8]}"))) == 3


def test_swept_accelerators_get_their_own_prices_and_settings(read):
    def of(names):
        swept = read(stack(f"sweep: {{Accelerator: {names}, seed: [1, 2]}}", "queued: true", job=JOB))
        return swept, machine.slots_of(swept)

    swept, slots = of("[CPU, v5litepod-8]")
    assert (len(slots), machine.seed_of(swept, slots).kinds) == (4, ["instance", "queued"])
    assert swept.hourly_cost == pytest.approx(2 * 0.39 + 2 * 9.6)
    assert "accelerator is overridden by its values in `sweep`." in stack_warnings(swept)
    fewer, own = of("[v5e-8]")
    assert len(own) == 2
    assert [slot.backstop for slot in machine.slots_of(fewer, slots)] == [slot.backstop for slot in slots]


def test_a_quick_rehearsal_takes_a_few_runs_and_keeps_those_that_it_cuts_apart(read):
    big = stack(f"sweep: {{seed: {list(range(50))}, epochs: [50, 60]}}", "maxParallel: 99", job="workload: mnist")
    quick = read(big, rehearse="quick")
    assert (len(quick.runs), quick.at_once) == (8, 4)
    assert {run.values["epochs"] for run in quick.runs} == {50, 60}
    cut = read(stack("sweep: {n: [1, 2]}", "rehearsal: {params: {n: 0}}", job=JOB), rehearse="quick")
    assert len({each.id for each in prepare(cut, None, print).requests}) == 2


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ([f"sweep: {{{', '.join(f'{name}: [1, 2, 3]' for name in 'abcdefghijklmnopqrst')}}}"], "3,486,784,401 runs"),
        ([f"sweep: {{a: {list(range(1001))}}}"], "a stack may have 1,000"),
        (["sweep: {a: 1}"], "has no list for a"),
        (["sweep: {a: []}"], "has no list for a"),
        (["sweep: [a, b]"], "is not a map of lists"),
        (["sweep: {a: [0.1, 0.10]}"], "0.1 twice"),
        (["sweep: {a: [0,1, 0,2]}"], "written 0.1, not 0,1"),
        (["sweep: {a: [0,01]}"], "written 0.01, not 0,01"),
        (["sweep: {a: [0.1; 0.2]}"], "Put commas between them"),
        (["sweep: {accelerator: [v4-9]}"], "is not a size of v4"),
        (["sweep: {spot: [true, false]}"], "only parameters and `accelerator`"),
        (["sweep: {a.b: [1]}", "params: {a: 'b=2'}"], "needs a to be one map"),
        (["maxParallel: 2"], "no effect without `sweep`"),
        (["sweep: {a: [1]}", "maxParallel: 201"], "from 1 to 200"),
        (["sweep: {a: [1, 2]}", "disk: {sizeGb: 10}"], "one writer"),
        (["sweep: {accelerator: [cpu, l4]}", "hourlyPrice: 1"], "every accelerator"),
        (["sweep: {accelerator: [cpu, l4]}", "queued: true"], "only for TPUs"),
    ],
)
def test_a_bad_sweep_is_refused(read, lines, said):
    with pytest.raises(Problems, match=said):
        read(stack(*lines))


def test_a_built_in_checks_every_run(read):
    with pytest.raises(Problems, match=r"sweep\.epochs: -3"):
        read(stack("sweep: {epochs: [1, -3, 2]}", job="workload: mnist"))
    with pytest.raises(Problems, match=r"sweep\.epocs: .* Did you mean epochs"):
        read(stack("sweep: {epocs: [1]}", job="workload: mnist"))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=3))
def test_a_sample_is_of_different_runs_and_has_both_ends_of_each_list(sizes):
    swept = {f"p{index}": tuple(range(size)) for index, size in enumerate(sizes)}
    chosen = sweep.sample(swept, 8)
    assert len({tuple(each.values()) for each in chosen}) == len(chosen) <= min(8, math.prod(sizes))
    assert all({listed[0], listed[-1]} <= {each[name] for each in chosen} for name, listed in swept.items())


def test_inside_the_grant_chips_are_free_and_counted(read):
    inside = read(granted("spot: true", f"sweep: {{seed: {list(range(9))}}}", "maxParallel: 8"))
    assert (inside.hourly_cost, inside.worst_case_cost, inside.at_once) == (0, 0, 4)
    assert "not $12.88" in summary.cost_line(inside)
    assert "NAT" in summary.cost_line(inside)
    plan = prepare(inside, None, print).plan(inside, "epoch", [], Timeouts(60), False)
    assert plan.limits.chips == {"v4 spot us-central2-b": 16}
    assert plan.limits.ends_at == values.moment("2099-01-30 23:45")
    assert {(each.machine.hourly, each.machine.chips) for each in plan.requests().values()} == {(0, 4)}


@pytest.mark.parametrize(
    ("file", "why", "cost", "nearest"),
    [
        (granted(zone="us-east5-a"), "is in us-central2-b, not us-east5-a", "17.39", "gcp:zone: us-central2-b."),
        (granted(zone="us-central1-a", accelerator="v5e-8"), "is spot, and this is on demand", "9.60", "spot: true."),
        (granted(accelerator="v4-128"), "64 chips, and the grant 32", "206.08", "accelerator: v4-64."),
        (granted("spot: true", accelerator="v4-64"), "32 chips, and the grant 16", "103.04", "spot: false."),
        (granted(accelerator="v3-8"), "the grant has no v3", "10.80", "accelerator: v4-8."),
        (granted(accelerator="l4"), "the grant has no l4", "0.96", "accelerator: v4-8."),
        (granted("reserved: true"), "this is reserved", "12.88", "reserved: false."),
    ],
)
def test_outside_the_grant_is_refused_with_its_cost_and_the_nearest_free_request(read, file, why, cost, nearest):
    with pytest.raises(Problems) as refused:
        read(file)
    (problem,) = refused.value.problems
    assert why in problem.message
    assert f"would cost ${cost} an hour" in problem.message
    assert f"nearest free request has {nearest}" in problem.message


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("2099-01-31", "2020-01-31", r"has passed\. It would cost \$12\.88"),
        ("2099-01-31", time.strftime("%Y-%m-%dT%H:%MZ", time.gmtime(time.time() + 600)), "15 minutes away|has passed"),
        ("2099-01-31", "1/2/2099", "year first"),
        ("type: v4, chips: 32", "type: v4-8, chips: 32", "Give the generation"),
        ("chips: 32", "chips: 2", "too few chips"),
        ("trc: {", "hourlyPrice: 1\n  trc: {", "no effect with trc"),
    ],
)
def test_a_bad_grant_is_refused(read, old, new, said):
    with pytest.raises(Problems, match=said):
        read(granted(grant=GRANT.replace(old, new)))


@pytest.mark.parametrize(
    "typed", ["2099‑01‑31", "2099/1/31", "31 January 2099", "Jan 31, 2099", "2099-01-31 01:00+01:00"]
)
def test_a_date_as_people_type_it(typed):
    assert values.moment(typed) == values.moment("2099-01-31T00:00:00Z") == 4073500800
