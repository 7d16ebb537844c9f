"""Prometheus metrics: of this process's requests, and of the queue that all processes share."""

import time
from collections.abc import Iterator
from contextlib import suppress

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from neaf.server.api.service import Service
from neaf.server.jobs.lanes import LANES
from neaf.server.storage.database import DATABASE_ERRORS

_BUCKETS_S = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 600)


def make_registry(service: Service) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Load(service))
    return registry


class _Load(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        memory = [slot.memory_bytes for slot in list(self._service.decoders.slots)]
        yield GaugeMetricFamily("neaf_decodes", "Decodes under way", len(memory))
        yield GaugeMetricFamily("neaf_decode_memory_bytes", "Their estimate", sum(memory))
        with suppress(*DATABASE_ERRORS):  # the other metrics matter most when the database is down
            yield GaugeMetricFamily("neaf_workers", "Alive", len(self._service.workers.alive()))
            held = [(s.queue_name, s.status) for s in self._service.jobs.unfinished()]
            jobs = GaugeMetricFamily("neaf_jobs", "Unfinished jobs", labels=["lane", "state"])
            for lane in LANES:
                jobs.add_metric([lane, "queued"], held.count((lane, "ENQUEUED")))
                jobs.add_metric([lane, "running"], held.count((lane, "PENDING")))
            yield jobs


class MetricsMiddleware:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._count = Counter("neaf_requests", "Answered", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "neaf_request_seconds",
            "Time until the response began",
            ["route"],
            buckets=_BUCKETS_S,
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began_s = time.monotonic()

        async def note(message: Message) -> None:
            if message["type"] == "http.response.start":
                # The route's name, since paths are the client's to choose and have no bound.
                route = getattr(scope.get("route"), "name", "none")
                self._count.labels(route, message["status"]).inc()
                self._seconds.labels(route).observe(time.monotonic() - began_s)
            await send(message)

        await self._app(scope, receive, note)
