import pytest

from tpustack.spec.names import Names, default_control_region
from tpustack.spec.parsing.validation import validate
from tpustack.spec.parsing.values import Bare

REGIONS = ("us-central1", "us-east1", "europe-west1", "europe-west4", "asia-east1", "northamerica-northeast1")


def test_each_supervisor_region_has_its_own_control_bucket_and_the_defaults_keep_their_names():
    names = Names("some-project", "lab", "a-stack-with-a-very-long-name")
    buckets = {names.control(region) for region in REGIONS}
    assert len(buckets) == len(REGIONS)
    assert max(map(len, buckets)) <= 63
    defaults = [names.control(default_control_region(each)) for each in ("us-east5", "europe-west4", "asia-south1")]
    assert defaults == [f"{names.base}-control-{continent}" for continent in ("us", "europe", "asia")]


@pytest.mark.parametrize(
    ("typed", "days"), [("0", 0), ("7", 7), ("30 days", 30), ("90d", 90), ("3", None), ("7.5", None)]
)
def test_soft_delete_takes_the_periods_that_cloud_storage_offers(typed, days):
    settings, _, problems = validate({"bucket": {"softDeleteDays": Bare(typed)}})
    if days is None:
        assert "from 7 to 90" in str(problems[0])
    else:
        assert (settings.bucket.soft_delete_days, problems) == (days, [])


def test_a_zone_is_not_taken_for_the_supervisors_region():
    (problem,) = validate({"supervisorRegion": "europe-west4-a"})[2]
    assert "is not a region" in str(problem)
