"""Seeded fault injection on a real broker. `benchmarks/faults.py` runs the long version."""

import random
import resource
import signal
import time

from support.harness import HARMLESS, INSTRUMENTED_WORKER, limit_file_size, wait_until
from support.traffic import TIMEOUT_SECONDS, TrafficGenerator
from support.training_labels import register_bundle_copy

from flagpost_stream.kafka.admin import CONSUMER_GROUPS, get_topic_statuses
from flagpost_stream.kafka.clients import open_admin_client
from flagpost_stream.kafka.cluster import Cluster
from flagpost_stream.settings import Settings

BURST_SIZE = 1500
"""Posts sent just before a fault, so that the fault interrupts a batch."""


class FaultInjectionCluster:
    """Two workers and `serve`. Each fault is a method that takes the traffic and undoes its damage."""

    def __init__(self, flagpost, seed):
        flagpost.settings |= {"effort": "fast", "retrain_hours": 0}
        self.flagpost, self.rng = flagpost, random.Random(seed)
        self.cluster = Cluster(Settings(**flagpost.settings))
        self.flags_cursor = 0
        self.workers = [flagpost.start_process("worker") for _ in range(2)]
        self._start_server()
        for worker in self.workers:
            worker.wait_for_log("screening")

    def run_with_faults(self, name, *faults):
        """Inject `faults` in order under traffic whose ids start with `name`, and return the traffic."""
        traffic = TrafficGenerator(self, name)
        with traffic.run_senders():
            traffic.wait_for_progress()
            for inject_fault in faults:
                inject_fault(traffic)
            traffic.wait_for_progress()
        return traffic

    def get_client(self, role):
        return self._clients[role]

    def wait_until_idle(self):
        """Wait for zero lag in two consecutive readings, because the topics are not read atomically."""

        def is_idle():
            time.sleep(0.5)
            for process in (*self.workers, self.server.process):
                assert process.popen.poll() is None, process.log
            return not any(status.lag for _ in range(2) for status in get_topic_statuses(self.cluster))

        wait_until(is_idle, TIMEOUT_SECONDS)

    def get_member_ids(self):
        """Return the ids of the workers' consumer group, or an empty set during a rebalance."""
        name = self.cluster.qualify_name(CONSUMER_GROUPS["posts"])
        with open_admin_client(self.cluster) as admin:
            group = admin.describe_groups([name])[name]
        return {member["member_id"] for member in group["members"] if group["group_state"] == "Stable"}

    def send_burst(self, traffic):
        traffic.send_posts(BURST_SIZE)
        time.sleep(self.rng.uniform(0, 0.1))

    def kill_worker(self, traffic):
        self.send_burst(traffic)
        self._pop_random_worker().kill()
        self.workers.append(self.flagpost.start_worker())

    def kill_server(self, traffic):
        self.send_burst(traffic)
        time.sleep(self.rng.uniform(0, 0.2))
        self.server.process.kill()
        self._start_server()

    def trigger_rebalance(self, traffic):
        self.send_burst(traffic)
        self.workers.append(self.flagpost.start_worker())
        self.send_burst(traffic)
        assert self._pop_random_worker().stop() == 0

    def pause_worker(self, traffic):
        """Suspend a worker until the group has reassigned its partitions."""
        self._wait_for_members(len(self.workers))
        self.send_burst(traffic)
        paused_worker = self.rng.choice(self.workers).popen
        paused_worker.send_signal(signal.SIGSTOP)
        self._wait_for_members(len(self.workers) - 1)
        paused_worker.send_signal(signal.SIGCONT)

    def delay_batch(self, traffic, seconds=0):
        """Block a batch while another worker joins, and assert that the group keeps the blocked worker."""
        self._stop_workers()
        slow_worker = self.flagpost.start_worker(program=INSTRUMENTED_WORKER)
        (slow_id,) = self._wait_for_members(1)
        (self.flagpost.directory / "slow").touch()
        slow_worker.wait_for_log("in a slow batch")
        self.workers += [slow_worker, self.flagpost.start_process("worker")]
        member_ids = wait_until(
            lambda: (ids := self._poll_member_ids()) != {slow_id} and ids, TIMEOUT_SECONDS
        )
        time.sleep(seconds)
        assert slow_id in member_ids & self.get_member_ids(), "the slow worker was evicted from the group"
        (self.flagpost.directory / "slow").unlink()

    def swap_model(self, traffic):
        version = f"copy-{len(traffic.post_ids)}"
        register_bundle_copy(self.flagpost.directory / "flagpost-data", version)
        self.send_burst(traffic)
        admin = self.get_client("admin")
        admin.post("/v1/models/promote", json={"version": version, "force": True}).raise_for_status()
        for worker in self.workers:
            worker.wait_for_log(f"now using model {version}")
        self.send_burst(traffic)
        admin.post("/v1/models/rollback").raise_for_status()

    def fill_disk(self, traffic):
        """Make the writes of `serve` fail until it reports that it is not ready."""
        self.send_burst(traffic)
        label = {"post_id": "rejected", "text": HARMLESS, "offensive": False}
        limit_file_size(self.server.process.popen, 4096)
        assert self.get_client("admin").post("/v1/labels", json=label).status_code == 507
        self.send_burst(traffic)
        wait_until(lambda: self.get_client("admin").get("/readyz").status_code == 503)
        limit_file_size(self.server.process.popen, resource.RLIM_INFINITY)

    def create_backlog(self, traffic, post_count):
        """Send `post_count` posts while no worker runs, then wait until new workers have consumed them."""

        def is_consumed():
            time.sleep(1)
            return all((status.lag or 0) < BURST_SIZE for status in get_topic_statuses(self.cluster))

        self._stop_workers()
        traffic.send_posts(post_count)
        traffic.console_latencies.clear()
        self.workers += [self.flagpost.start_process("worker") for _ in range(2)]
        wait_until(is_consumed, TIMEOUT_SECONDS)

    def _start_server(self):
        self.server = self.flagpost.start_server()
        self._clients = {role: self.server.create_client(role) for role in ("admin", "moderator")}

    def _stop_workers(self):
        while self.workers:
            assert self.workers.pop().stop() == 0

    def _pop_random_worker(self):
        return self.workers.pop(self.rng.randrange(len(self.workers)))

    def _poll_member_ids(self):
        time.sleep(0.5)
        return self.get_member_ids()

    def _wait_for_members(self, member_count):
        return wait_until(
            lambda: len(ids := self._poll_member_ids()) == member_count and ids, TIMEOUT_SECONDS
        )
