"""The Faust app that owns a process's agents, services, timers and shutdown.

Faust's own topics acknowledge an event even if the agent fails, and cost more per message than scoring
does. So each agent reads whole batches from a channel, and `kafka.consumer` commits the offsets.
"""

import asyncio
import logging
import signal
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import faust
import mode
from faust.app import BootStrategy

from flagpost_stream.gc_tuning import tune_garbage_collector
from flagpost_stream.messages.transport import BatchHandler, Rejections

type AppConfigurator = Callable[[ProcessApp], Awaitable[None]]

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

log = logging.getLogger(__name__)

# mode would log the repr of a crash's exception, which may quote a post. `run_app` raises the exception.
_mode_logger = logging.getLogger("mode.flagpost")
_mode_logger.addFilter(lambda record: "Crashed reason" not in str(record.msg))


class Service(mode.Service):
    """A part of a process that starts and stops with its app. An error in one of its tasks stops the app."""

    logger = _mode_logger


class _BatchRequest(NamedTuple):
    batch: Sequence[Any]
    result: asyncio.Future[Rejections]


class _AgentsOnlyBootStrategy(BootStrategy):
    enable_kafka = False
    enable_web = False
    enable_sensors = False


class ProcessApp(faust.App):
    """A Faust app with no port, Kafka connection or directory of its own. Create it inside the event loop.

    `configure_app` runs at the start and registers the app's parts. They stop in this order: services
    (`add_dependency`, last added first), agents, tasks and timers, contexts (`add_async_context`).
    """

    BootStrategy = _AgentsOnlyBootStrategy
    logger = _mode_logger

    def __init__(self, configure_app: AppConfigurator) -> None:
        super().__init__(
            "flagpost",
            # Faust would otherwise read unprefixed variables, such as BROKER_URL, meant for other programs.
            env={},
            web_enabled=False,
            agent_supervisor=mode.CrashingSupervisor,
            loop=asyncio.get_running_loop(),
        )
        self._configure_app = configure_app

    def add_batch_agent[T](self, name: str, handle_batch: BatchHandler[T]) -> BatchHandler[T]:
        """Register an agent that calls `handle_batch` on one batch at a time, in order of submission.

        Returns the function that submits a batch. It returns or raises what `handle_batch` does, so the
        caller decides whether to retry, and never commits a batch that failed.
        """
        channel: Any = self.channel()

        async def process_requests(requests: AsyncIterable[_BatchRequest]) -> None:
            async for batch, result in requests:
                try:
                    rejections = await handle_batch(batch)
                except Exception as error:
                    if not result.cancelled():
                        result.set_exception(error)
                else:
                    if not result.cancelled():
                        result.set_result(rejections)

        async def submit_batch(batch: Sequence[T]) -> Rejections:
            request = _BatchRequest(batch, self.loop.create_future())
            await channel.put(request)
            return await request.result

        self.agent(channel, name=name)(process_requests)
        return submit_batch

    async def on_first_start(self) -> None:
        """Skip the creation of Faust's data directories, which only its tables use."""

    async def on_start(self) -> None:
        await super().on_start()
        # Faust opens its channels only when its own consumer is assigned partitions.
        self.flow_control.resume()
        await self._configure_app(self)


class _ProcessWorker(mode.Worker):
    """mode's worker without its logging set-up, its SIGUSR2 debugger and its one-second delay at exit."""

    logger = _mode_logger

    def __init__(self, app: ProcessApp) -> None:
        super().__init__(app, override_logging=False, loop=app.loop)

    async def run_until_stopped(self) -> None:
        """Start the app, stop it after a signal or a crash, and raise the error of the crash, if any."""
        self._run_task = asyncio.create_task(self.start())
        await asyncio.wait([self._run_task])
        await self.stop()
        if not self._run_task.cancelled():
            self._run_task.result()
        if self.crash_reason:
            raise self.crash_reason
        log.info("stopped")

    def install_signal_handlers(self) -> None:
        for stop_signal in _STOP_SIGNALS:
            try:
                self.loop.add_signal_handler(stop_signal, self._handle_stop_signal, stop_signal)
            except NotImplementedError:
                # The event loops of Windows have no signal handlers.
                signal.signal(
                    stop_signal,
                    lambda number, _: self.loop.call_soon_threadsafe(self._handle_stop_signal, number),
                )

    def _handle_stop_signal(self, signal_number: int) -> None:
        log.info("stopping on %s", signal.Signals(signal_number).name)
        # Cancellation also interrupts a start that is waiting for the broker.
        self._run_task.cancel()
        for stop_signal in _STOP_SIGNALS:
            with suppress(NotImplementedError):
                self.loop.remove_signal_handler(stop_signal)
            signal.signal(stop_signal, signal.SIG_DFL)


def run_app(configure_app: AppConfigurator) -> None:
    """Run the app that `configure_app` sets up until SIGINT or SIGTERM. A second signal kills the process.

    The first error in a service, task or timer stops the app and is then raised.
    """

    async def run_worker() -> None:
        await _ProcessWorker(ProcessApp(configure_app)).run_until_stopped()

    tune_garbage_collector()
    # Not uvloop: aiokafka does not recover from the error that it raises for a write to a closed socket.
    asyncio.run(run_worker())
