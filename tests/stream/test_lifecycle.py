import asyncio
import signal
import textwrap
from contextlib import asynccontextmanager

import pytest

from flagpost_stream.errors import UnavailableError
from flagpost_stream.lifecycle import ProcessApp, Service


def start_app_process(flagpost, configure_app_body):
    """Start a process that calls `run_app`, with `configure_app_body` as the body of `configure_app`."""
    script = (
        "import asyncio\n"
        "from flagpost_stream.lifecycle import Service, run_app\n"
        "async def configure_app(app):\n"
        f"{textwrap.indent(textwrap.dedent(configure_app_body), '    ')}\n"
        "run_app(configure_app)\n"
    )
    return flagpost.start_process(program=["-u", "-c", script])


def test_agent_handles_batches_in_order_and_returns_errors_to_submitter():
    handled_batches, submit_functions = [], []

    async def handle_batch(batch):
        await asyncio.sleep(0)
        handled_batches.append(batch)
        if batch == ["fail"]:
            raise UnavailableError("unavailable")
        return {0: batch[0]}

    async def configure_app(app):
        submit_functions.append(app.add_batch_agent("test", handle_batch))

    async def submit_batches():
        async with ProcessApp(configure_app):
            submissions = map(submit_functions[0], (["a"], ["fail"], ["b"]))
            return await asyncio.gather(*submissions, return_exceptions=True)

    first, error, last = asyncio.run(submit_batches())
    assert (first, type(error), last) == ({0: "a"}, UnavailableError, {0: "b"})
    assert handled_batches == [["a"], ["fail"], ["b"]]


def test_services_stop_in_reverse_order_before_agents_and_contexts():
    stopped_parts = []

    class FlushingService(Service):
        def __init__(self, name, submit_batch):
            super().__init__()
            self.name, self.submit_batch = name, submit_batch

        async def on_stop(self):
            await self.submit_batch([self.name])

    @asynccontextmanager
    async def open_resource():
        yield
        stopped_parts.append("context")

    async def record_batch(batch):
        stopped_parts.extend(batch)

    async def configure_app(app):
        await app.add_async_context(open_resource())
        submit_batch = app.add_batch_agent("test", record_batch)
        app.add_dependency(FlushingService("first", submit_batch))
        app.add_dependency(FlushingService("second", submit_batch))

    async def start_and_stop_app():
        async with ProcessApp(configure_app):
            pass

    asyncio.run(start_and_stop_app())
    assert stopped_parts == ["second", "first", "context"]


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    "wait_statement",
    ["app.task(lambda: wait_forever())", "app.task(submit_blocking_batch)", "await wait_forever()"],
)
def test_signal_stops_running_or_starting_app_with_no_output_or_files(
    flagpost, monkeypatch, stop_signal, wait_statement
):
    monkeypatch.setenv("BROKER_URL", "amqp://127.0.0.1")
    process = start_app_process(
        flagpost,
        f"""
        async def wait_forever(*batches):
            print("waiting")
            await asyncio.Event().wait()
        submit_batch = app.add_batch_agent("test", wait_forever)
        async def submit_blocking_batch():
            await submit_batch([1])
        {wait_statement}
        """,
    )
    process.wait_for_log("waiting").popen.send_signal(stop_signal)
    assert process.popen.wait(60) == 0
    assert process.log == "waiting\n"
    assert [path.name for path in flagpost.directory.iterdir()] == ["process-0.log"]


def test_second_signal_kills_process(flagpost):
    process = start_app_process(
        flagpost,
        """
        class HangingService(Service):
            async def on_start(self):
                print("started")
            async def on_stop(self):
                print("stopping")
                await asyncio.Event().wait()
        app.add_dependency(HangingService())
        """,
    )
    process.wait_for_log("started").popen.terminate()
    assert process.wait_for_log("stopping").stop() == -signal.SIGTERM


@pytest.mark.parametrize("error_class", ["ZeroDivisionError", "asyncio.CancelledError"])
def test_agent_error_ends_process_without_restarting_agent(flagpost, error_class):
    process = start_app_process(
        flagpost,
        f"""
        async def handle_batch(batch):
            print("handling", batch)
            raise {error_class}
        submit_batch = app.add_batch_agent("test", handle_batch)
        async def submit_number():
            await submit_batch([1])
        app.timer(0.01)(submit_number)
        """,
    )
    assert process.popen.wait(60) == 1
    assert process.log.count("handling [1]") == 1
    assert process.log.splitlines()[-1].endswith(error_class.removeprefix("asyncio."))
