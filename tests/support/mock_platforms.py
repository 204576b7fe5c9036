"""Loopback servers that follow the source of Mastodon and Discourse, and a receiver of outgoing webhooks."""

import hmac
import json
import re
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

from standardwebhooks import Webhook

SITE_SECRET = "the webhook secret of a site"
SITE_TOKEN = "api-token-of-a-site"
RECEIVER_SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"

_ids = count(1000)


def format_now():
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def sign_content(content, secret=SITE_SECRET):
    return f"sha256={hmac.digest(secret.encode(), content, 'sha256').hex()}"


class MockServer:
    """Records `requests`. Each entry of `queued_responses`, a status and headers, answers one of them."""

    def __init__(self, port=0):
        self.requests = []
        self.queued_responses = []
        self.lost_response_paths = set()
        """The next request to one of these takes effect, but is answered with HTTP 502."""
        mock = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            wbufsize = -1

            def handle_method(self):
                url = urlsplit(self.path)
                content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                request = SimpleNamespace(
                    method=self.command,
                    path=url.path,
                    query=dict(parse_qsl(url.query)),
                    headers=self.headers,
                    content=content,
                )
                status, headers, body = mock.build_response(request)
                encoded = b"" if body is None else json.dumps(body).encode()
                self.send_response(status)
                for name, value in {"Content-Length": len(encoded), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(encoded)

            do_GET = do_POST = do_PUT = do_DELETE = handle_method

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def build_response(self, request):
        self.requests.append(request)
        if self.queued_responses:
            return *self.queued_responses.pop(0), None
        status, body = self.handle_request(request)
        if request.path in self.lost_response_paths:
            self.lost_response_paths.remove(request.path)
            return 502, {}, None
        return status, {"Content-Type": "application/json"}, body

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class MockReceiver(MockServer):
    def __init__(self, port=0):
        self.events = []
        super().__init__(port)

    def handle_request(self, request):
        event = Webhook(RECEIVER_SECRET).verify(request.content, dict(request.headers))
        self.record_event(event | {"id": request.headers["webhook-id"]})
        return 204, None

    def record_event(self, event):
        self.events.append(event)


class MockMastodon(MockServer):
    OWN_ACCOUNT_ID = "1"

    def __init__(self):
        self.statuses = {}
        self.reports = []
        self.may_manage_reports = True
        super().__init__()

    def create_status(self, text, acct="ada", **fields):
        status_id = str(next(_ids))
        self.statuses[status_id] = status = {
            "id": status_id,
            "created_at": format_now(),
            "edited_at": None,
            "in_reply_to_id": None,
            "spoiler_text": "",
            "visibility": "public",
            "language": "en",
            "url": f"{self.url}/@{acct}/{status_id}",
            "content": f"<p>{text}</p>",
            "reblog": None,
            "account": {"id": "77", "username": acct.partition("@")[0], "acct": acct},
            "media_attachments": [],
            "poll": None,
        } | fields
        return status

    def build_report(self, statuses, comment, account_id="9"):
        return {
            "id": str(next(_ids)),
            "action_taken": False,
            "category": "other",
            "comment": comment,
            "forwarded": False,
            "account": {"id": account_id},
            "target_account": {"id": "77"},
            "statuses": statuses,
            "rules": [],
        }

    def build_webhook(self, event, payload):
        content = json.dumps({"event": event, "created_at": format_now(), "object": payload}).encode()
        headers = {"Content-Type": "application/json", "X-Hub-Signature": sign_content(content)}
        return {"content": content, "headers": headers}

    def find_reports(self, status):
        return [report for report in self.reports if status["id"] in report["comment"].split("[")[0]]

    def handle_request(self, request):
        route = f"{request.method} {request.path}"
        if request.headers.get("Authorization") != f"Bearer {SITE_TOKEN}":
            return 401, {"error": "The access token is invalid"}
        if match := re.fullmatch(r"GET /api/v1/statuses/(\d+)", route):
            status = self.statuses.get(match[1])
            return (200, status) if status and status["visibility"] != "direct" else (404, {})
        if route == "GET /api/v1/accounts/lookup":
            return 200, {"id": "77", "acct": request.query["acct"]}
        if route == "POST /api/v1/reports":
            return self._create_report(json.loads(request.content))
        if not self.may_manage_reports:
            return 403, {"error": "This action is not allowed"}
        if route == "GET /api/v1/admin/reports":
            return 200, [report for report in self.reports if not report["action_taken"]]
        if match := re.fullmatch(r"POST /api/v1/admin/reports/(\d+)/resolve", route):
            report = next(report for report in self.reports if report["id"] == match[1])
            report["action_taken"] = True
            return 200, report
        return 404, {}

    def _create_report(self, fields):
        statuses = [self.statuses[status_id] for status_id in fields["status_ids"]]
        if fields["account_id"] != "77" or any(status["visibility"] == "direct" for status in statuses):
            return 404, {}
        if len(fields["comment"]) > 1000:
            return 422, {}
        report = self.build_report(statuses, fields["comment"], self.OWN_ACCOUNT_ID)
        self.reports.append(report | {"forwarded": fields.get("forward")})
        return 200, report


class MockDiscourse(MockServer):
    OWN_USER_ID = 2
    _WEBHOOK_ONLY_FIELDS = ("topic_title", "topic_archetype", "category_slug")

    def __init__(self):
        self.posts = {}
        self.flags = {}
        """The type of the API user's flag, by post id."""
        self.reviewed_flags = set()
        self.may_withdraw_flags = True
        super().__init__()

    def create_post(self, text, **fields):
        post_id = next(_ids)
        self.posts[post_id] = post = {
            "id": post_id,
            "username": "bo",
            "created_at": format_now(),
            "updated_at": format_now(),
            "cooked": f"<p>{text}</p>",
            "raw": text,
            "post_number": 1,
            "post_type": 1,
            "reply_to_post_number": None,
            "topic_id": post_id,
            "topic_title": "",
            "topic_archetype": "regular",
            "category_slug": "general",
            "version": 1,
            "hidden": False,
            "user_deleted": False,
            "deleted_at": None,
        } | fields
        return post

    def edit_post(self, post, text):
        """Edit as the author. That unhides the post and removes its flags, and need not raise `version`."""
        post |= {"cooked": f"<p>{text}</p>", "raw": text, "updated_at": format_now()}
        self.reviewed_flags -= {(post["id"], 4)}
        if post["hidden"]:
            post["hidden"] = False
            self.flags.pop(post["id"], None)

    def build_reviewable(self, post, user_id=9):
        fields = {"type": "ReviewableFlaggedPost", "post_id": post["id"], "created_by_id": user_id}
        return fields | {"id": next(_ids), "cooked": post["cooked"], "post_updated_at": post["updated_at"]}

    def build_webhook(self, event, payload):
        event_type = event.partition("_")[0]
        content = json.dumps({event_type: payload}).encode()
        headers = {
            "Content-Type": "application/json",
            "X-Discourse-Event": event,
            "X-Discourse-Event-Type": event_type,
            "X-Discourse-Event-Signature": sign_content(content),
        }
        return {"content": content, "headers": headers}

    def handle_request(self, request):
        route = f"{request.method} {request.path.removesuffix('.json')}"
        if request.headers.get("Api-Key") != SITE_TOKEN:
            return 403, {"error_type": "invalid_access"}
        if route == "GET /session/current":
            return 200, {"current_user": {"id": self.OWN_USER_ID, "staff": True}}
        if route == "POST /post_actions":
            return self._create_flag(dict(parse_qsl(request.content.decode())))
        if match := re.fullmatch(r"GET /posts/by_number/(\d+)/(\d+)", route):
            position = tuple(map(int, match.groups()))
            posts = [
                post for post in self.posts.values() if (post["topic_id"], post["post_number"]) == position
            ]
            return (200, self._serialise_post(posts[0])) if posts else (404, {})
        if not (post := self.posts.get(int(re.search(r"\d+", route)[0]))):
            return 404, {}
        if route == f"GET /posts/{post['id']}":
            return 200, self._serialise_post(post)
        if route == f"PUT /posts/{post['id']}/unhide" and post["hidden"]:
            post["hidden"] = False
            return 200, None
        if route == f"DELETE /post_actions/{post['id']}" and self.may_withdraw_flags:
            if self.flags.get(post["id"]) != int(request.query["post_action_type_id"]):
                return 404, {}
            if self.flags[post["id"]] == 4:
                del self.flags[post["id"]]
                return 200, self._serialise_post(post)
        return 403, {"error_type": "invalid_access"}

    def _create_flag(self, form):
        post, flag_type = self.posts[int(form["id"])], int(form["post_action_type_id"])
        if post["hidden"] or post["id"] in self.flags:
            return 403, {"errors": ["You have already performed this action"]}
        if flag_type != 7 and (post["id"], flag_type) in self.reviewed_flags:
            return 422, {"errors": ["We've already reviewed that post"]}
        self.flags[post["id"]] = flag_type
        if takes_action := form.get("take_action") == "true":
            self.reviewed_flags.add((post["id"], flag_type))
        post["hidden"] = form.get("queue_for_review") == "true" or (takes_action and flag_type != 7)
        return 200, self._serialise_post(post)

    def _serialise_post(self, post):
        actions_summary = [{"id": 2, "can_act": True}]
        if flag_type := self.flags.get(post["id"]):
            actions_summary.append({"id": flag_type, "count": 1, "acted": True})
        fields = {name: value for name, value in post.items() if name not in self._WEBHOOK_ONLY_FIELDS}
        return fields | {"actions_summary": actions_summary}
