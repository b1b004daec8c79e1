"""Other projects' integration suites, each on a fresh cluster directly and on another through gapwatch."""

from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from lab.peers import SUITES
from lab.proxy import watch
from lab.verdicts import wait_out_verdicts


def unobserved(proxy):
    return {sample.labels["reason"]: sample.value for family in text_string_to_metric_families(proxy.get("/metrics"))
            for sample in family.samples if sample.name == "gapwatch_unobserved_total" and sample.value}


def only_directly(direct, through):
    return [name for name, outcome in direct.items() if outcome == "passed" and through.get(name) != "passed"]


@pytest.mark.timeout(0)
@pytest.mark.parametrize("suite", SUITES, ids=lambda suite: suite.name)
def test_what_passes_directly_passes_through_gapwatch(suite, tmp_path):
    suite.fetch()
    with suite.cluster() as cluster:
        direct = suite.run(cluster, None, tmp_path / "direct.log")
    assert Counter(direct.values())["passed"] > len(direct) / 2, f"the suite itself is broken: see {tmp_path}"

    with suite.cluster() as cluster, watch(cluster, *suite.flags) as proxy:
        through = suite.run(cluster, proxy, tmp_path / "through.log")
        # These suites have timers that a busy machine trips, and they are not ours to mend.
        if doubtful := only_directly(direct, through):
            through |= suite.run(cluster, proxy, tmp_path / "again.log", doubtful)
        wait_out_verdicts()
        findings, blind = proxy.all_findings(), unobserved(proxy)
        fetched = proxy.metric("gapwatch_requests_total", api="Fetch")

    print(f"\n{suite.name}: directly {dict(Counter(direct.values()))};"
          f" through gapwatch {dict(Counter(through.values()))}; run again: {doubtful};"
          f" findings: {dict(Counter((found['kind'], found['verdict']) for found in findings))};"
          f" unobserved: {blind}; logs: {tmp_path}")
    false_alarms = [found["summary"] for found in findings if found["verdict"] in suite.wrong_verdicts]
    unexplained = {reason: count for reason, count in blind.items() if reason not in suite.unobservable}
    assert (only_directly(direct, through), false_alarms, unexplained) == ([], [], {})
    assert fetched, "the suite went round gapwatch"
