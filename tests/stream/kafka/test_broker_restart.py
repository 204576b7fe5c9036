from contextlib import closing

from broker import find_free_port, find_missing_tools, run_local_broker
from support.harness import HARMLESS, INSULT, FlagpostCommand, wait_until
from support.kafka_fixture import ProbedWorker


def test_worker_and_serve_survive_broker_restart_and_stop_while_it_is_down(tmp_path, require):
    require(find_missing_tools())
    port = find_free_port()
    with closing(FlagpostCommand(tmp_path, kafka=f"127.0.0.1:{port}", topic_prefix="restart.")) as flagpost:
        with run_local_broker(tmp_path / "kafka", port):
            worker = ProbedWorker(flagpost.start_worker(metrics_port=0))
            server = flagpost.start_server()
            server.send_posts({"id": "before", "text": INSULT})
            wait_until(lambda: server.read_feed("flags"))

        client = server.create_client()
        assert client.post("/v1/labels", json={"post_id": "before", "hate": True}).status_code == 200
        assert client.post("/v1/posts", json={"posts": [{"text": HARMLESS}]}).status_code == 503
        assert client.get("/readyz").status_code == 200
        worker.wait_for_parts("kafka")

        with run_local_broker(tmp_path / "kafka", port):
            worker.wait_for_parts()
            after = {"posts": [{"id": "after", "text": INSULT}]}
            wait_until(lambda: client.post("/v1/posts", json=after).status_code == 200)
            wait_until(
                lambda: [flag["post"]["id"] for flag in server.read_feed("flags")] == ["before", "after"]
            )
            assert {
                decision["outcome"] for decision in wait_until(lambda: flagpost.read_topic("decisions"))
            } == {"hate"}

        for process in (worker.process, server.process):
            assert process.stop() == 0
            assert "Traceback" not in process.log
