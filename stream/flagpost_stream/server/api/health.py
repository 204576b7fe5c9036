"""Health checks and metrics."""

from fastapi import Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST

from flagpost_stream.server.http.authorization import API_ROLES, create_public_router, create_router
from flagpost_stream.server.http.request import ServiceRequest
from flagpost_stream.server.metrics import render_metrics
from flagpost_stream.worker.health import build_health_response

public_router = create_public_router()
any_role_router = create_router(*API_ROLES)
ROUTERS = (public_router, any_role_router)


@public_router.get("/healthz")
async def check_liveness() -> Response:
    """Succeeds while the event loop runs. A failed agent or consumer ends the process."""
    return build_health_response()


@public_router.get("/readyz")
async def check_readiness(request: ServiceRequest) -> Response:
    """Fails only without a working store. Without Kafka, the console and `/v1/classify` still work."""
    await request.service.check_store_files()
    components = request.service.health_errors.keys()
    if "store" in components:
        return build_health_response(components)
    return (
        JSONResponse({"status": "degraded", "parts": sorted(components)})
        if components
        else build_health_response()
    )


@any_role_router.get("/metrics", response_class=Response)
async def get_metrics(request: ServiceRequest) -> Response:
    """Returns the metrics in the Prometheus text format."""
    content = await render_metrics(request.service, request.app.state.request_statistics)
    return Response(content, media_type=CONTENT_TYPE_LATEST)
