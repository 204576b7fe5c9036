"""The routes of a Confluent Schema Registry that its serialisers and deserialisers call."""

import json
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class JsonHandler(BaseHTTPRequestHandler):
    def send_json(self, status, body):
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def read_body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def log_message(self, *arguments):
        pass


@contextmanager
def run_http_server(handler_class):
    """Serve `handler_class` on a free loopback port. The server has its address in `url`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler_class) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _RegistryHandler(JsonHandler):
    def do_POST(self):
        schemas, fields = self.server.schemas, json.loads(self.read_body())
        subject = self._split_path()[1]
        fields = {name: value for name, value in fields.items() if value} | {"subject": subject}
        if not (schema := next((known for known in schemas if fields.items() <= known.items()), None)):
            version = 1 + sum(known["subject"] == subject for known in schemas)
            schema = fields | {"id": len(schemas) + 1, "guid": str(uuid.uuid4()), "version": version}
            # The registry leaves out its default type.
            if schema.get("schemaType") == "AVRO":
                del schema["schemaType"]
            schemas.append(schema)
        self.send_json(200, schema)

    def do_GET(self):
        self.server.authorizations.add(self.headers["Authorization"])
        if self.server.failure == "disconnect":
            return None
        if self.server.failure:
            return self.send_json(self.server.failure, {"error_code": self.server.failure, "message": "No"})
        match self._split_path():
            case ["schemas", "ids", schema_id]:
                expected_fields = {"id": int(schema_id)}
            case ["schemas", "guids", guid]:
                expected_fields = {"guid": guid}
            case ["subjects", subject, "versions", version]:
                expected_fields = {"subject": subject, "version": int(version)}
            case _:
                return self.send_json(404, {"error_code": 404, "message": "HTTP 404 Not Found"})
        for schema in self.server.schemas:
            if expected_fields.items() <= schema.items():
                return self.send_json(200, schema)
        return self.send_json(404, {"error_code": 40403, "message": "Schema not found"})

    def _split_path(self):
        return [unquote(segment) for segment in urlsplit(self.path).path.strip("/").split("/")]


@contextmanager
def run_mock_registry():
    """Yield a registry. While its `failure` is an HTTP status or "disconnect", every read fails that way."""
    with run_http_server(_RegistryHandler) as server:
        server.schemas, server.authorizations, server.failure = [], set(), None
        yield server
