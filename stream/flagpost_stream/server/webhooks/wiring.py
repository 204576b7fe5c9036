"""Builds the sites and the dispatchers that the settings describe."""

from functools import partial

from flagpost.errors import FlagpostError
from flagpost_stream.lifecycle import ProcessApp
from flagpost_stream.messages.message import hash_text
from flagpost_stream.server.review_service import ReviewService
from flagpost_stream.server.webhooks.actions import apply_decision
from flagpost_stream.server.webhooks.discourse import DiscourseSite
from flagpost_stream.server.webhooks.dispatcher import DeliveryHandler, Dispatcher
from flagpost_stream.server.webhooks.http_client import open_session
from flagpost_stream.server.webhooks.mastodon import MastodonSite
from flagpost_stream.server.webhooks.outgoing import WebhookSender
from flagpost_stream.server.webhooks.site import Site
from flagpost_stream.store import metadata, webhooks
from flagpost_stream.store.webhooks import Receiver
from flagpost_stream.webhook_settings import Platform, SiteSettings

_SITE_CLASSES: dict[Platform, type[Site]] = {"mastodon": MastodonSite, "discourse": DiscourseSite}


async def add_webhook_tasks(app: ProcessApp, service: ReviewService) -> dict[str, Site]:
    """Register a task per receiver, and return the sites by name. A bad setting is a `FlagpostError`."""
    settings, store = service.settings, service.store
    session = await app.add_async_context(open_session())
    sites = {
        name: _SITE_CLASSES[site_settings.platform](name, site_settings, session)
        for name, site_settings in settings.sites.items()
    }
    handlers: dict[Receiver, DeliveryHandler] = {}
    for name, site in sites.items():
        check_action_categories(name, site.settings, service.serving_state.classifier.categories)
        # Also without `actions`, so that an undo reverses what an earlier setting has done.
        if site.token:
            receiver = Receiver(
                f"site {name}", name, receives_flags=False, receives_decisions=True, site=name
            )
            handlers[receiver] = partial(apply_decision, site, store)
    store_id = await store.read(metadata.get_store_id)
    for index, webhook in enumerate(settings.webhooks):
        # The rest of a URL may be a credential.
        name = f"webhook {index + 1} ({webhook.url.host})"
        receiver = Receiver(
            hash_text(str(webhook.url)), name, "flag" in webhook.events, "decision" in webhook.events
        )
        handlers[receiver] = WebhookSender(webhook, index, store_id, session).send_delivery
    receiver_ids = await store.write(webhooks.register_receivers, list(handlers))
    for receiver_id, (receiver, handle_delivery) in zip(receiver_ids, handlers.items(), strict=True):
        app.task(Dispatcher(store, receiver_id, receiver.name, handle_delivery).dispatch_deliveries)
    return sites


def check_action_categories(site_name: str, settings: SiteSettings, categories: tuple[str, ...]) -> None:
    """Raise `FlagpostError` if `settings` has an action for a name that is not in `categories`."""
    if unknown_name := min(settings.actions.keys() - categories, default=None):
        raise FlagpostError(
            f"sites.{site_name}.actions: there is no category {unknown_name!r}; "
            f"the model has {', '.join(categories)}"
        )
