from contextlib import nullcontext
from dataclasses import replace

import pytest

from cmsl.comparison import driver
from cmsl.comparison.isolation.pool import RunPool, open_pool
from cmsl.runtime.pool import Pool
from tests.comparison.faulty_backends import install_faulty_backends
from tests.support import create_random_instance


@pytest.fixture(scope="module")
def open_shared_pool(tmp_path_factory):
    """Yield a replacement for `open_pool` that sends the jobs of all variants to one fork server."""
    install_faulty_backends(plug_in_directory := tmp_path_factory.mktemp("plug-ins"))

    def submit_job(job):
        return pool.pool.submit_job(replace(job, variant="shared"))

    def open_test_pool(scheduler, slot_count):
        return nullcontext(RunPool(Pool(submit_job, lambda: slot_count)))

    with pytest.MonkeyPatch.context() as module_patch, open_pool(None, 2) as pool:
        module_patch.syspath_prepend(plug_in_directory)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(driver, "open_pool", open_test_pool)
            driver.compare(create_random_instance(0, 3), "dp")  # the first job selects the backend of the warm-up
        yield open_test_pool


@pytest.fixture
def shared_fork_server(open_shared_pool, monkeypatch):
    """Skip the start and warm-up of a fork server for each variant. Each run is still forked and monitored."""
    monkeypatch.setattr(driver, "open_pool", open_shared_pool)
