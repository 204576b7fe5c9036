"""Counts the messages that are lost or duplicated under injected faults, on a real broker. Linux only.

    python benchmarks/faults.py [--seed N] [--rounds N] [--backlog POSTS] [--only FAULT...]

Numbered posts and labels go through Kafka and the API to two workers at `fast` and to `serve`, while a
moderator works in the console. The exit status is 1 if anything is lost or reaches the store twice.
"""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np

sys.path += [str(Path(__file__).parents[1] / directory) for directory in ("deploy/kafka", "tests")]
from broker import find_free_port, run_local_broker
from support.fault_injection import FaultInjectionCluster
from support.harness import FlagpostCommand, limit_file_size

DISK_FULL_SECONDS = 20
SLOW_BATCH_SECONDS = 60
"""Added to the rebalance, so that the batch outlasts the consumer group's longest timeout."""


class BrokerFaultCluster(FaultInjectionCluster):
    """A cluster with its own broker in `directory`, which can also fail. `stack` stops everything."""

    def __init__(self, directory, seed, stack):
        port = find_free_port()
        self._run_broker = partial(run_local_broker, directory / "kafka", port)
        self._broker_stack = stack.enter_context(ExitStack())
        self._broker = self._broker_stack.enter_context(self._run_broker())
        flagpost = stack.enter_context(
            closing(FlagpostCommand(directory, kafka=f"127.0.0.1:{port}", topic_prefix="faults."))
        )
        flagpost("topics")
        super().__init__(flagpost, seed)

    def restart_broker(self, traffic):
        self.send_burst(traffic)
        self._replace_broker(traffic)

    def kill_broker(self, traffic):
        self.send_burst(traffic)
        self._broker.kill()
        self._replace_broker(traffic)

    def fill_broker_disk(self, traffic):
        """Kafka takes a log directory offline after a write error, so the broker is then restarted."""
        self.send_burst(traffic)
        limit_file_size(self._broker, 4096)
        time.sleep(DISK_FULL_SECONDS)
        self._broker.kill()
        self._replace_broker(traffic)

    def _replace_broker(self, traffic):
        self._broker_stack.close()
        time.sleep(self.rng.uniform(0, 15))
        self._broker = self._broker_stack.enter_context(self._run_broker())
        traffic.wait_for_progress()


REPEATED_FAULTS = {
    "kill_worker": BrokerFaultCluster.kill_worker,
    "kill_serve": BrokerFaultCluster.kill_server,
    "rebalance": BrokerFaultCluster.trigger_rebalance,
    "pause_worker": BrokerFaultCluster.pause_worker,
    "swap_model": BrokerFaultCluster.swap_model,
    "fill_disk": BrokerFaultCluster.fill_disk,
}
FAULTS = REPEATED_FAULTS | {
    "restart_broker": BrokerFaultCluster.restart_broker,
    "kill_broker": BrokerFaultCluster.kill_broker,
    "fill_broker_disk": BrokerFaultCluster.fill_broker_disk,
    "slow_batch": BrokerFaultCluster.delay_batch,
    "backlog": BrokerFaultCluster.create_backlog,
}


def print_console_latencies(traffic):
    median_ms, max_ms = np.percentile(traffic.console_latencies, [50, 100]) * 1000
    success_count, failure_count = len(traffic.console_latencies), traffic.console_failure_count
    print(f"Meanwhile the console answered {success_count:,} requests and failed {failure_count}.")
    print(f"The median took {median_ms:.0f} ms, and the slowest {max_ms:.0f}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=3, help=f"repetitions of {', '.join(REPEATED_FAULTS)}")
    parser.add_argument("--backlog", type=int, default=1_000_000)
    parser.add_argument("--only", nargs="+", choices=FAULTS, default=FAULTS, metavar="FAULT")
    parser.add_argument("--logs", type=Path, help="a new working directory, which is kept")
    arguments = parser.parse_args()
    options = {"slow_batch": {"seconds": SLOW_BATCH_SECONDS}, "backlog": {"post_count": arguments.backlog}}
    failures = []
    with ExitStack() as stack:
        directory = arguments.logs or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        directory.mkdir(exist_ok=not arguments.logs)
        cluster = BrokerFaultCluster(directory.resolve(), arguments.seed, stack)
        print(f"{'':18}{'rounds':>6}{'posts':>11}{'labels':>8}{'lost':>6}  repeated on topics, in the store")
        # A fault's name is the prefix of its posts' ids, so each name can run only once.
        for name in dict.fromkeys(arguments.only):
            round_count = arguments.rounds if name in REPEATED_FAULTS else 1
            inject_fault = partial(FAULTS[name], cluster, **options.get(name, {}))
            traffic = cluster.run_with_faults(name, *[inject_fault] * round_count)
            report = traffic.count_deliveries()
            print(
                f"{name:18}{round_count:6}{report.post_count:11,}{report.label_count:8,}{len(report.lost):6}"
                f"{report.topic_duplicate_count:20,}{len(report.store_duplicates):14}"
            )
            if name == "backlog":
                print_console_latencies(traffic)
            sys.stdout.flush()
            failures += report.lost + report.store_duplicates
    if failures:
        sys.exit(f"lost or duplicated: {', '.join(failures[:20])}")


if __name__ == "__main__":
    main()
