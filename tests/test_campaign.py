from dataclasses import replace

import pytest

from cmsl import Backend
from cmsl.data.snapshot import read_snapshot
from cmsl.solving.settings import Settings
from tests import campaign
from tests.campaign_instances import LARGE_INTERVAL, generate_instance
from tests.comparison import faulty_backends
from tests.support import create_random_instance


def test_campaign_sample_has_no_failures(monkeypatch):
    monkeypatch.setattr(campaign, "LARGE_TIME_LIMIT", 0.5)
    statistics = campaign.Statistics()
    for seed in [*range(70), LARGE_INTERVAL - 1]:  # the last seed gives a large instance
        campaign.run_seed(seed, statistics)
    assert statistics.failures == [] and len(statistics.runs) > 15
    assert {label.split("+")[0] for label in statistics.runs} >= {"sparse_dp", "asp", "smt", "certificate"}
    assert any(generate_instance(seed).score.name == "rank-bic" for seed in range(70))


@pytest.fixture
def inject_backend(monkeypatch):
    """Return a function that makes the campaign run only the reference and a given backend."""

    def set_backend(backend):
        settings = Settings(backend, "none", campaign.TIMEOUT, threads=1)
        runs = {campaign.REFERENCE: replace(settings, backend="dp"), "faulty": settings}
        monkeypatch.setattr(campaign, "choose_runs", lambda *_: runs)
        monkeypatch.setattr(campaign, "generate_instance", lambda seed: create_random_instance(seed, 6))

    return set_backend


@pytest.mark.parametrize(
    ("backend", "expected_message"),
    [
        (faulty_backends.UNSOUND, "its optimum"),
        (faulty_backends.RAISES, "ZeroDivisionError"),
        (faulty_backends.NOT_CHORDAL, "not chordal"),
        (Backend(lambda search: None, "gives up"), "no proof"),
    ],
)
def test_campaign_detects_and_shrinks_fault(inject_backend, tmp_path, backend, expected_message):
    inject_backend(backend)
    statistics = campaign.Statistics()
    campaign.run_seed(0, statistics, directory=tmp_path, shrink_time_limit=60)
    ((_, fault),) = statistics.failures
    assert fault.culprit == "faulty" and expected_message in fault.message
    assert not read_snapshot(next(tmp_path.iterdir())).score.scores[1:].all()
