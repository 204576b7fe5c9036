"""The tables `[sites.NAME]` and `[[webhooks]]` of the settings."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, HttpUrl, model_validator

Platform = Literal["mastodon", "discourse"]
PlatformAction = Literal["hide", "report"]
EventType = Literal["flag", "decision"]


class _Table(BaseModel):
    # Only `serve` opens the files, so that workers can share the settings without the secrets.
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class SiteSettings(_Table):
    """A Mastodon server or Discourse forum. `secret_file` is for its webhooks, `token_file` for its API."""

    platform: Platform
    url: HttpUrl
    secret_file: Path | None = None
    token_file: Path | None = None
    actions: dict[str, PlatformAction] = {}
    """What a decision that confirms a category does on the platform."""

    @model_validator(mode="after")
    def _check_api_access(self) -> Self:
        if self.actions and not self.token_file:
            raise ValueError("actions needs token_file")
        if self.url.username or self.url.query or self.url.fragment:
            raise ValueError("url must have no user name, query or fragment")
        return self


class WebhookSettings(_Table):
    """A URL that receives `events`, signed with the secret in `secret_file`."""

    url: HttpUrl
    secret_file: Path
    events: Annotated[frozenset[EventType], Field(min_length=1)] = frozenset({"flag", "decision"})


def _check_unique_urls(webhooks: tuple[WebhookSettings, ...]) -> tuple[WebhookSettings, ...]:
    if len({webhook.url for webhook in webhooks}) < len(webhooks):
        raise ValueError("two webhooks have the same url")
    return webhooks


Sites = dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")], SiteSettings]
Webhooks = Annotated[tuple[WebhookSettings, ...], AfterValidator(_check_unique_urls)]
