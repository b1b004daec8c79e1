"""Shared clusters, a fresh proxy for each scenario, and how scenarios are spread over workers."""

import itertools
import os
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("lab")

from lab.proxy import watch  # noqa: E402
from lab.shared import SharedClusters  # noqa: E402

SHARED = pytest.StashKey[SharedClusters]()
# Starting a broker is the only heavy work, so scenarios with a cluster of their own queue up in this many lanes.
LANES = max(2, (os.cpu_count() or 2) // 2)


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        folder = os.environ["LAB_RUN"] = tempfile.mkdtemp(prefix="lab-run-")  # The workers inherit it.
        config.add_cleanup(lambda: shutil.rmtree(folder))
    config.stash[SHARED] = SharedClusters(Path(os.environ["LAB_RUN"]))


def pytest_sessionfinish(session):
    session.config.stash[SHARED].close()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    lanes = itertools.cycle(range(LANES))
    for item in items:
        if "shared_cluster" not in item.fixturenames and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(f"lane{next(lanes)}"))


@pytest.fixture(scope="session")
def shared_cluster(pytestconfig):
    """`shared_cluster(security="SASL_SSL")` is the one cluster with those options that the whole run shares."""
    return pytestconfig.stash[SHARED].get


@pytest.fixture(scope="module")
def cluster(shared_cluster):
    """One broker, in use by other scenarios too: keep to topics and groups of your own."""
    return shared_cluster()


@pytest.fixture
def proxy(cluster):
    with watch(cluster) as started:
        yield started
