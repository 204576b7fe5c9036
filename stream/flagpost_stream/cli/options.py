"""Options that several commands share. An omitted option falls back to the environment, then the file."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flagpost.errors import FlagpostError
from flagpost.io.formats import Format
from flagpost.names import Effort
from flagpost_stream.cli.terminal import escape_control_characters, print_message
from flagpost_stream.sources import FEED_SYNTAX

if TYPE_CHECKING:
    from flagpost import Policy
    from flagpost_stream.cli.live_classifier import LiveClassifier
    from flagpost_stream.settings import Settings
    from flagpost_stream.sources.file import PostFile

ConfigOption = Annotated[
    Path | None, typer.Option("--config", envvar="FLAGPOST_CONFIG", help="A TOML file of settings.")
]
SourceArgument = Annotated[
    str, typer.Argument(help=f"A file of posts, - for standard input, or a live feed: {FEED_SYNTAX}.")
]
NewOption = Annotated[bool, typer.Option("--new", help="Start a live feed now, not where it last stopped.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON on a terminal too.")]
DataDirOption = Annotated[
    Path | None,
    typer.Option("--data-dir", help="Directory of the store and feeds' cursors.  [default: flagpost-data]"),
]
PortOption = Annotated[
    int | None, typer.Option("--port", help="Port of the console; 0 picks a free one.  [default: 8400]")
]
UrlOption = Annotated[
    str | None, typer.Option("--url", help="Address of serve.  [default: http://127.0.0.1:8400]")
]
FieldOption = Annotated[
    list[str] | None,
    typer.Option("--field", metavar="NAME=PATH", help="Path of another field, such as author=user.name."),
]
CommunityOption = Annotated[
    str | None,
    typer.Option("--community", help="Apply this community's policy to every post, whatever its own."),
]


@dataclass
class ModelOptions:
    """Options that select and configure the classifier. Each field is also a setting."""

    effort: Annotated[Effort | None, typer.Option(help="Trade speed for quality.  [default: balanced]")] = (
        None
    )
    model: Annotated[Path | None, typer.Option(help="A bundle directory to use instead of the default.")] = (
        None
    )
    threads: Annotated[int | None, typer.Option(help="Threads for inference.  [default: 1]")] = None


@dataclass
class KafkaOptions:
    """Options that select the cluster and its topics. Each field is also a setting."""

    kafka: Annotated[
        str | None, typer.Option("--kafka", metavar="HOST:PORT", help="Kafka brokers, separated by commas.")
    ] = None
    topic_prefix: Annotated[str | None, typer.Option(help="Prefix of topic names.  [default: flagpost.]")] = (
        None
    )


@dataclass
class ApiOptions:
    """Options of the commands that call a running `flagpost serve`."""

    url: UrlOption = None
    token: Annotated[
        str | None, typer.Option(help="An admin's token. FLAGPOST_TOKEN keeps it out of the process list.")
    ] = None
    config: ConfigOption = None

    def load_settings(self, **flags: object) -> Settings:
        return load_settings(self.config, url=self.url, token=self.token, **flags)

    def call_api(self, method: str, path: str, body: object = None) -> Any:
        """Send `body` as JSON to the route `path`, and return the parsed response."""
        from flagpost_stream.client import call_api

        return call_api(self.load_settings(), method, path, body)


@dataclass
class DeskOptions:
    """Options of the commands that measure what production uses."""

    desk: Annotated[
        bool,
        typer.Option(help="Use the live model, correction and policy of the desk, if there is one."),
    ] = True
    data_dir: DataDirOption = None
    url: Annotated[
        str | None, typer.Option("--url", help="Address of the desk. It needs FLAGPOST_TOKEN.")
    ] = None

    def build_flags(self) -> dict[str, object]:
        """Return the options that are settings."""
        return {"data_dir": self.data_dir, "url": self.url}

    def load_classifier(
        self, settings: Settings, model_options: ModelOptions, *, reads_state_topic: bool = False
    ) -> LiveClassifier:
        from flagpost_stream.cli.live_classifier import load_live_classifier

        if self.desk and self.data_dir and not self.data_dir.is_dir():
            raise FlagpostError(f"--data-dir {self.data_dir} is not a directory")
        return load_live_classifier(
            settings,
            use_desk=self.desk,
            prefers_url=bool(self.url),
            reads_state_topic=reads_state_topic,
            keeps_model=bool(model_options.model),
        )


@dataclass
class FileOptions:
    """Options that describe a file of posts."""

    lang: Annotated[
        str | None,
        typer.Option(help="Hint for posts that declare no language: a code that the bundle lists."),
    ] = None
    format: Annotated[Format | None, typer.Option(help="The file's format, if its name does not tell.")] = (
        None
    )
    encoding: Annotated[str, typer.Option(help="The file's text encoding.")] = "utf-8"
    text_column: Annotated[
        str | None, typer.Option(help="The column, field or dotted path that holds the text.")
    ] = None
    field: FieldOption = None
    sheet: Annotated[str | None, typer.Option(help="The sheet of a workbook.")] = None

    def parse_field_paths(self) -> dict[str, str] | None:
        """Return the `fields` setting that `--field` gives, or None if the option is absent."""
        return parse_field_paths(self.field)

    def create_file[File: PostFile](self, file_class: type[File], source: str, settings: Settings) -> File:
        """Return a `file_class` that reads `source` and reports rejected records on standard error."""
        return file_class(
            source,
            print_message,
            self.format,
            self.encoding,
            self.text_column,
            self.lang,
            self.sheet,
            settings.fields,
        )


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Present each dataclass parameter of `command` to Typer as one option per field.

    Typer reads options only from a function's signature, and has no way to share a group of them. The
    dataclass parameters must be keyword-only.
    """
    groups: dict[str, Any] = {}
    parameters = []
    for parameter in inspect.signature(command).parameters.values():
        if is_dataclass(group := parameter.annotation):
            groups[parameter.name] = group
            parameters += [
                parameter.replace(name=field.name, default=field.default, annotation=field.type)
                for field in fields(group)
            ]
        else:
            parameters.append(parameter)

    @wraps(command)
    def run_command(*arguments: Any, **values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(
                **{field.name: values.pop(field.name, field.default) for field in fields(group)}
            )
        command(*arguments, **values)

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run_command


def parse_assignments(assignments: list[str] | None, usage: str) -> dict[str, str]:
    """Parse `NAME=VALUE` strings. One without `=` raises a `FlagpostError` that starts with `usage`."""
    values = {}
    for assignment in assignments or ():
        name, separator, value = assignment.partition("=")
        if not separator:
            raise FlagpostError(f"{usage}, not {assignment!r}")
        values[name] = value
    return values


def parse_field_paths(assignments: list[str] | None) -> dict[str, str] | None:
    """Return the `fields` setting that the `assignments` of `--field` give, or None if there are none."""
    return parse_assignments(assignments, "--field takes NAME=PATH, such as author=user.name") or None


def check_output_path(output: Path, source: str) -> None:
    """Raise `FlagpostError` for an unusable `output`. Call it before scoring, which can take minutes."""
    if not output.parent.is_dir():
        raise FlagpostError(f"cannot write {output}: the directory {output.parent} does not exist")
    if output.exists() and Path(source).exists() and output.samefile(source):
        raise FlagpostError(f"writing {output} would overwrite the input file; choose another name")


def format_source_name(source: str) -> str:
    return "standard input" if source == "-" else escape_control_characters(Path(source).name)


def warn_of_unknown_community(policy: Policy, community: str) -> None:
    if community not in policy.communities:
        print_message(f"flagpost: the policy has no community {community!r}, so its top level applies")


def load_settings(config: Path | None, **flags: object) -> Settings:
    """Load the settings from `config` and the environment. `flags` that are not None override both."""
    from flagpost_stream.cli.logs import warn_of_unknown_variables
    from flagpost_stream.settings import Settings

    settings = Settings.from_sources(
        config, {name: value for name, value in flags.items() if value is not None}
    )
    warn_of_unknown_variables(settings)
    return settings
