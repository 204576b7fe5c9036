"""`python -m flagpost_stream.messages.schemas DIRECTORY` writes each topic's JSON Schema."""

import json
import sys
from pathlib import Path

from flagpost_stream.messages.topics import TOPICS


def generate_schemas() -> dict[str, str]:
    """Returns the text of each topic's JSON Schema by file name."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        f"{topic.name}.json": json.dumps(dialect | topic.adapter.json_schema(), indent=2) + "\n"
        for topic in TOPICS
    }


if __name__ == "__main__":
    for file_name, schema in generate_schemas().items():
        Path(sys.argv[1], file_name).write_text(schema, encoding="utf-8")
