"""Stand-ins for providers that have no server to run locally. They follow the fields of their SDKs."""

import base64
import json
import threading
import uuid
from contextlib import contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

POSTMARK_TOKEN = "dummy-server-token"
TWILIO = {"account_sid": "AC" + "0" * 32, "auth_token": "dummy-auth-token"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = self.server.api.answer(
            url.path, dict(parse_qsl(url.query)), self.headers, body.decode()
        )
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Twilio-Request-Id", "RQ1")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving(api):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.api, api.url = api, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield api
        server.shutdown()


class PostmarkApi:
    def __init__(self):
        self.messages, self.indexed, self.events, self.bounce = [], True, ["Delivered"], "HardBounce"

    def answer(self, path, query, headers, body):
        if headers["X-Postmark-Server-Token"] not in (POSTMARK_TOKEN, "POSTMARK_API_TEST"):
            return 401, {"ErrorCode": 10, "Message": "Bad token."}
        if path.startswith("/email"):
            message = {**json.loads(body), "MessageID": str(uuid.uuid4()), "path": path}
            if "inactive" in message["To"]:
                return 422, {"ErrorCode": 406, "Message": f"Found inactive addresses: {message['To']}."}
            self.messages.append(message)
            return 200, {"ErrorCode": 0, "Message": "OK", "MessageID": message["MessageID"]}
        visible = self.messages if self.indexed else []
        if path == "/messages/outbound":
            wanted = {name[9:]: value for name, value in query.items() if name.startswith("metadata_")}
            found = [each for each in visible if wanted.items() <= each["Metadata"].items()]
            return 200, {"TotalCount": len(found), "Messages": found}
        if path == "/bounces/7":
            return 200, {"ID": 7, "Type": self.bounce}
        for each in visible:
            if path == f"/messages/outbound/{each['MessageID']}/details":
                events = [{"Type": kind, "Details": {"BounceID": 7}} for kind in self.events]
                return 200, {**each, "Status": "Sent", "MessageEvents": events}
        return 422, {"ErrorCode": 701, "Message": "This message was not found."}


class TwilioApi:
    def __init__(self):
        self.messages, self.forms, self.later = [], [], "delivered"

    def add(self, to, body, at=None, **more):
        sid, account = f"SM{uuid.uuid4().hex}", TWILIO["account_sid"]
        fixed = {"status": "queued", "direction": "outbound-api", "date_created": formatdate(at, usegmt=True)}
        self.messages.append({"sid": sid, "account_sid": account, "to": to, "body": body, **fixed, **more})
        return self.messages[-1]

    def answer(self, path, query, headers, body):
        login = base64.b64encode(":".join(TWILIO.values()).encode()).decode()
        if headers["Authorization"] != f"Basic {login}":
            return 401, {"code": 20003, "message": "Authenticate", "status": 401}
        root = f"/2010-04-01/Accounts/{TWILIO['account_sid']}/Messages"
        if path == f"{root}.json" and body:
            form = dict(parse_qsl(body))
            if not form["To"].startswith("+"):
                return 400, {"code": 21211, "message": f"Invalid number {form['To']}", "status": 400}
            self.forms.append(sorted(parse_qsl(body)))
            return 201, self.add(form["To"], form.get("Body"))
        if path == f"{root}.json":
            found = [each for each in reversed(self.messages) if each["to"] == query["To"]]
            return 200, {"messages": found, "next_page_uri": None}
        for each in self.messages:
            if path == f"{root}/{each['sid']}.json":
                return 200, {
                    **each,
                    "status": self.later,
                    "error_code": 30003 if self.later == "undelivered" else None,
                }
        return 404, {"code": 20404, "status": 404}


@pytest.fixture
def postmark_api():
    with serving(PostmarkApi()) as api:
        yield api


@pytest.fixture
def twilio_api():
    with serving(TwilioApi()) as api:
        yield api
