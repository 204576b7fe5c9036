"""Turns decisions into actions on a platform."""

from collections.abc import Iterable

from flagpost_stream.messages.decision import FINE, Decision
from flagpost_stream.server.webhooks.http_client import RejectionError
from flagpost_stream.server.webhooks.site import ActionRequest, Site, is_platform_id
from flagpost_stream.store import decisions, webhooks
from flagpost_stream.store.database import Store
from flagpost_stream.store.identity import PostKey
from flagpost_stream.store.webhooks import ActionRecord, Delivery
from flagpost_stream.webhook_settings import PlatformAction

_NO_LIMIT = -1


def is_reversal(decision: Decision) -> bool:
    """Return whether a person has cleared the post or undone its judgement in `decision`."""
    return decision.outcome == FINE or (decision.outcome == "undone" and decision.cause is None)


def compute_categories_in_force(history: Iterable[Decision]) -> set[str]:
    """Return the categories that `history`, a post's decisions in order, holds against it.

    Only a person removes one. An edit, an expiry or a later automatic decision does not.
    """
    categories: set[str] = set()
    for decision in history:
        if is_reversal(decision):
            categories.clear()
        elif decision.is_against_post:
            confirmed_names = decisions.get_confirmed_names(decision.categories)
            categories = categories.difference(decision.categories) | confirmed_names
    return categories


def select_action(site: Site, categories: Iterable[str]) -> PlatformAction | None:
    """Return the strongest action of `categories` that the platform of `site` allows."""
    actions = {action for name in categories if (action := site.settings.actions.get(name))}
    if not actions:
        return None
    return "hide" if "hide" in actions and site.CAN_HIDE else "report"


async def apply_decision(site: Site, store: Store, delivery: Delivery) -> None:
    """Bring the post of `delivery` on `site` into the state that all its decisions so far call for.

    So a repeated delivery changes nothing, and a decision that is already undone never reaches the platform.
    """
    decision = delivery.message
    if not isinstance(decision, Decision) or not (decision.is_against_post or is_reversal(decision)):
        return
    post_key = PostKey(site.name, decision.post_id)
    history = await store.read(decisions.list_decisions, 0, _NO_LIMIT, decision.post_id, site.name)
    categories = compute_categories_in_force(history)
    action = select_action(site, categories)
    record = await store.read(webhooks.get_action, post_key)
    # Removing an action from the settings must not reverse it at the next decision against the post.
    denied_action = select_action(site, decision.categories.keys() - categories)
    if record and record.action != action and (not categories or record.action == denied_action):
        # After a rejection the action is still in force, so its record stays.
        await site.reverse_action(decision.post_id, record)
        await store.write(webhooks.set_action, post_key, record := None)
    if not action:
        return
    if not is_platform_id(decision.post_id):
        raise RejectionError("the post's id is not one of the platform's")
    request = ActionRequest(
        decision.post_id, decision.author, action, categories, decision.is_automatic, record
    )
    if not record:
        # Written first, because the request may take effect although its response never arrives.
        await store.write(webhooks.set_action, post_key, ActionRecord(action, None))
    try:
        new_record = await site.apply_action(request)
    except RejectionError:
        await store.write(webhooks.set_action, post_key, record)
        raise
    await store.write(webhooks.set_action, post_key, new_record)
