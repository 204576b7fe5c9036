import sys

import pytest
from support.fault_injection import FaultInjectionCluster


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_faults_lose_no_message_and_duplicate_no_queue_item(on_kafka):
    cluster = FaultInjectionCluster(on_kafka, seed=1)
    traffic = cluster.run_with_faults(
        "quick",
        cluster.swap_model,
        cluster.fill_disk,
        cluster.kill_server,
        cluster.pause_worker,
        cluster.delay_batch,
        cluster.kill_worker,
    )
    report = traffic.count_deliveries()
    assert (report.lost, report.store_duplicates) == ([], [])
    assert report.post_count > 5000
    assert report.label_count > 10
