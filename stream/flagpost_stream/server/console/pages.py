"""Routes that render the console's pages."""

import time
from typing import Annotated

from fastapi import Query, Response

from flagpost_stream.learning.retraining import MIN_RETRAIN_LABELS, RETRAIN_DISABLED_MESSAGE
from flagpost_stream.messages.post import MAX_REVISION
from flagpost_stream.server.console.filters import list_community_names, resolve_filter
from flagpost_stream.server.console.plots import build_dashboard_plots
from flagpost_stream.server.console.rendering import render_page
from flagpost_stream.server.http.authorization import create_console_router
from flagpost_stream.server.http.request import ServiceRequest
from flagpost_stream.server.overview import get_overview
from flagpost_stream.store import activity_log, dashboard, policies, queue, registry, reviews, webhooks
from flagpost_stream.store.errors import ConflictError
from flagpost_stream.store.queue import QueueFilter

PAGE_SIZE = 50
POLICY_PAGE_SIZE = 10

moderator_router = create_console_router("moderator")
admin_router = create_console_router()
ROUTERS = (moderator_router, admin_router)

PageCursor = Annotated[int, Query(ge=0, le=MAX_REVISION)]


@moderator_router.get("/")
async def get_review_page(url_filter: Annotated[QueueFilter, Query()], request: ServiceRequest) -> Response:
    return await render_page(
        request,
        "review",
        queue_filter=await resolve_filter(request, url_filter),
        communities=await list_community_names(request),
    )


@moderator_router.get("/queue")
async def get_queue_page(url_filter: Annotated[QueueFilter, Query()], request: ServiceRequest) -> Response:
    queue_filter = await resolve_filter(request, url_filter)
    queue_page = await request.store.read(queue.get_queue_page, queue_filter, PAGE_SIZE)
    return await render_page(
        request,
        "queue",
        queue_filter=queue_filter,
        communities=await list_community_names(request),
        link_parameters=url_filter.model_dump(include=request.query_params.keys() - {"search"}),
        queue_page=queue_page,
        is_full_page=len(queue_page.entries) == PAGE_SIZE,
    )


@moderator_router.get("/history")
async def get_history_page(
    request: ServiceRequest, before: PageCursor = MAX_REVISION, mine: bool = False
) -> Response:
    moderator = request.caller.name if mine else None
    summaries = await request.store.read(reviews.list_reviews, before, moderator, PAGE_SIZE)
    return await render_page(
        request, "history", reviews=summaries, mine=mine, is_full_page=len(summaries) == PAGE_SIZE
    )


@moderator_router.get("/dashboard")
async def get_dashboard_page(request: ServiceRequest, period: dashboard.Period = "hour") -> Response:
    timeline = await request.store.read(dashboard.get_timeline, period, time.time())
    classifier, totals = request.serving_state.classifier, timeline.cumulative[-1]
    return await render_page(
        request,
        "dashboard",
        period=period,
        totals=totals,
        receivers=await request.store.read(webhooks.list_receivers),
        max_category_volume=max(map(totals.get_category_volume, classifier.categories)),
        plots=build_dashboard_plots(timeline, classifier.languages),
        min_audit_count=dashboard.MIN_AUDIT_COUNT,
        model_version=classifier.version,
    )


@moderator_router.get("/policy")
async def get_policy_page(request: ServiceRequest, before: PageCursor = MAX_REVISION) -> Response:
    versions = await request.store.read(policies.list_policies, before, POLICY_PAGE_SIZE)
    return await render_page(
        request,
        "policy",
        state=request.serving_state.state,
        thresholds=request.serving_state.classifier.thresholds,
        communities=await list_community_names(request),
        versions=versions,
        is_full_page=len(versions) == POLICY_PAGE_SIZE,
    )


@moderator_router.get("/models")
async def get_models_page(request: ServiceRequest) -> Response:
    try:
        rollback_version = (await request.store.read(registry.get_previous_bundle)).version
    except ConflictError:
        rollback_version = None
    return await render_page(
        request,
        "models",
        rollback_version=rollback_version,
        overview=await get_overview(request.service),
        is_learning=request.settings.learn,
        retrain_disabled_message=RETRAIN_DISABLED_MESSAGE,
        min_retrain_labels=MIN_RETRAIN_LABELS,
    )


@admin_router.get("/activity")
async def get_activity_page(request: ServiceRequest, before: PageCursor = MAX_REVISION) -> Response:
    activities = await request.store.read(activity_log.list_activity, before, PAGE_SIZE)
    return await render_page(
        request, "activity", activities=activities, is_full_page=len(activities) == PAGE_SIZE
    )
