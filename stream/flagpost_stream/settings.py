"""The settings. Flags take precedence over `FLAGPOST_*` variables, and those over the TOML file."""

import tomllib
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AwareDatetime,
    Field,
    FilePath,
    HttpUrl,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

import flagpost
from flagpost import Policy
from flagpost.errors import FlagpostError
from flagpost.names import Effort
from flagpost_stream.environment import PREFIX, find_nearest_name, read_variables
from flagpost_stream.errors import describe_error
from flagpost_stream.times import parse_time
from flagpost_stream.webhook_settings import Sites, Webhooks

PostField = Literal[
    "id",
    "text",
    "site",
    "community",
    "revision",
    "lang",
    "author",
    "created_at",
    "url",
    "parent_post",
    "meta",
    "deleted",
]
Days = Annotated[float, Field(gt=0, le=36_500)]


class _VariableSource(EnvSettingsSource):
    """Reads the variables that `read_variables` returns."""

    def __call__(self) -> dict[str, Any]:
        self.env_vars = {PREFIX.lower() + name: value for name, value in read_variables().items()}
        return super().__call__()


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, extra="forbid", frozen=True)

    model: Path | None = None
    effort: Effort = "balanced"
    threads: int = Field(default=1, ge=1, le=256)
    policy: Policy = Policy()

    fields: dict[PostField, Annotated[str, Field(min_length=1)]] = {}
    source: str | None = None
    mastodon_token: SecretStr | None = None

    kafka: str | None = None
    topic_prefix: str = Field(default="flagpost.", pattern=r"^[A-Za-z0-9._-]{0,200}$")
    posts_topic: str | None = Field(default=None, pattern=r"^[A-Za-z0-9._-]{1,249}$")
    consumer_group: str | None = Field(default=None, min_length=1, max_length=249)
    start_from: Literal["earliest", "latest"] | AwareDatetime = "earliest"
    publish_verdicts: bool = False
    partitions: int = Field(default=6, ge=1)
    replicas: int | None = Field(default=None, ge=1)
    kafka_tls: bool | None = None
    kafka_ca_file: FilePath | None = None
    kafka_cert_file: FilePath | None = None
    kafka_key_file: FilePath | None = None
    kafka_sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "PLAIN"
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    kafka_oauth_token_url: HttpUrl | None = None
    kafka_oauth_token_file: FilePath | None = None
    kafka_oauth_scope: str | None = None
    kafka_oauth_extensions: dict[str, str] = {}

    schema_registry_url: HttpUrl | None = None
    schema_registry_username: str | None = None
    schema_registry_password: SecretStr | None = None
    schema_registry_ca_file: FilePath | None = None

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["text", "json"] = "text"

    data_dir: Path = Path("flagpost-data")
    host: str = "127.0.0.1"
    port: int = Field(default=8400, ge=0, le=65_535)
    url: HttpUrl | None = None
    allowed_hosts: Annotated[tuple[str, ...], NoDecode] = ()
    token_file: FilePath | None = None
    token: SecretStr | None = None
    metrics_port: int | None = Field(default=None, ge=0, le=65_535)

    sites: Sites = {}
    webhooks: Webhooks = ()

    queue_limit: int = Field(default=100_000, ge=1)
    queue_days: Days = 7
    audit_per_hour: int = Field(default=30, ge=0)
    keep_posts_days: Days = 30
    keep_labels_days: Days = 365

    learn: bool = True
    retrain_hours: float = Field(default=24, ge=0, le=876_000)

    @classmethod
    def from_sources(cls, config_path: Path | None, flags: dict[str, Any]) -> Self:
        """Merge the file at `config_path`, the environment and `flags`. Raises `FlagpostError` if invalid."""
        try:
            file_values = tomllib.loads(config_path.read_text("utf-8-sig")) if config_path else {}
        except (OSError, ValueError) as error:
            raise FlagpostError(
                f"cannot read the settings in {config_path}: {describe_error(error)}"
            ) from error
        if unknown_name := min(file_values.keys() - cls.model_fields.keys(), default=None):
            nearest_name = find_nearest_name(unknown_name, cls.model_fields)
            suggestion = f"; the nearest is {nearest_name!r}" if nearest_name else ""
            raise FlagpostError(f"{config_path}: there is no setting {unknown_name!r}{suggestion}")
        try:
            return cls(**(file_values | _VariableSource(cls)() | flags))
        except (ValidationError, SettingsError) as error:
            origin = _describe_origin(error, flags) if isinstance(error, ValidationError) else ""
            raise FlagpostError(f"bad setting: {describe_error(error)}{origin}") from error

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], init_settings: PydanticBaseSettingsSource, *_: Any, **__: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, _VariableSource(settings_cls)

    @field_validator("start_from", mode="before")
    @classmethod
    def _parse_start_time(cls, start: object) -> object:
        if isinstance(start, date):
            return parse_time(start.isoformat())
        return start if start in ("earliest", "latest") else parse_time(str(start))

    @field_validator("log_level", "log_format", mode="before")
    @classmethod
    def _convert_to_lower_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _split_hosts(cls, hosts: object) -> object:
        return [host.strip() for host in hosts.split(",")] if isinstance(hosts, str) else hosts

    @field_validator("token")
    @classmethod
    def _read_token_file(cls, token: SecretStr | None, context: ValidationInfo) -> SecretStr | None:
        if token or not (path := context.data.get("token_file")):
            return token
        try:
            return SecretStr(path.read_text(encoding="utf-8-sig").strip())
        except (OSError, ValueError) as error:
            raise ValueError(f"cannot read {path}: {describe_error(error)}") from error

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        if (self.kafka_username is None) != (self.kafka_password is None):
            raise ValueError("kafka_username and kafka_password must be set together")
        if (self.schema_registry_username is None) != (self.schema_registry_password is None):
            raise ValueError("schema_registry_username and schema_registry_password must be set together")
        token_source_count = bool(self.kafka_oauth_token_url) + bool(self.kafka_oauth_token_file)
        if token_source_count != (self.kafka_sasl_mechanism == "OAUTHBEARER"):
            raise ValueError(
                "kafka_sasl_mechanism OAUTHBEARER and exactly one of kafka_oauth_token_url and "
                "kafka_oauth_token_file must be set together"
            )
        if self.kafka_oauth_token_url and not self.kafka_password:
            raise ValueError(
                "kafka_oauth_token_url needs the client id and secret in kafka_username and kafka_password"
            )
        if self.kafka_key_file and not self.kafka_cert_file:
            raise ValueError("kafka_key_file needs kafka_cert_file")
        return self

    @property
    def batch_size(self) -> int:
        """Posts per batch: enough to amortise a commit, few enough to finish within a rebalance."""
        return {"fast": 4096, "balanced": 2048, "thorough": 128}[self.effort]

    def load_classifier(self) -> flagpost.Classifier:
        """Load the bundle at `model`, or the default one, with `effort`, `threads` and `policy`."""
        return flagpost.Classifier(
            model=self.model, effort=self.effort, threads=self.threads, policy=self.policy
        )

    def get_console_url(self, port: int | None = None) -> str:
        """Return the base URL of `serve`. Unless `url` is set, `port` overrides the configured port."""
        if self.url:
            return str(self.url).rstrip("/")
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://{f'[{host}]' if ':' in host else host}:{port or self.port}"


def _describe_origin(error: ValidationError, flags: dict[str, Any]) -> str:
    """Name the environment variable that caused `error`, with its value unless that may hold a credential."""
    name = str(next(iter(error.errors()[0]["loc"]), ""))
    if name in flags or (value := read_variables().get(name)) is None:
        return ""
    may_hold_credential = name.endswith(("password", "token", "url")) or value.lstrip().startswith(("{", "["))
    return f" ({PREFIX}{name.upper()}{'' if may_hold_credential else f'={value[:100]!r}'})"
