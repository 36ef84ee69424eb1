"""A model provider's HTTP API, as a transport for `call.http`. No socket is opened."""

import gzip
import json

import httpx

# How a page says that there is another. The adapter is set up for the first two alone.
PAGINGS = {
    "next": lambda url: {"next": url},
    "Link": lambda url: {},
    "_links": lambda url: {"_links": {"next": {"href": url}}},
    "cursor": lambda url: {"cursor": "b2Zmc2V0"},
    "hasNext": lambda url: {"hasNext": True},
    "links": lambda url: {"links": [{"rel": "next", "href": url}]},
    "odata": lambda url: {"@odata.nextLink": url},
}
PAGE = 2
GZIP_HEAD = 15  # Of a stream that is not compressed, so that it can be cut at a chosen line.


class Wire(httpx.BaseTransport):
    def __init__(self, model):
        self.model, self.world, self.random = model, model.world, model.random
        self.paging = self.random.choice(["next"] * 5 + ["Link"] * 3 + list(PAGINGS))
        self.others = self.random.choice([0, PAGE])  # Objects of other people, listed before ours.
        self.on_the_wire = None  # Called once a write has left, in place of an answer.

    def handle_request(self, request):
        visit = self.world.visit
        route = {"/things": self._list, "/report": self._report, "/quota": self._quota}[request.url.path]
        status, headers, body = (self._write if request.method == "POST" else route)(request, visit)
        headers = {"x-request-id": visit.id, **headers}
        return httpx.Response(status, headers=headers, stream=httpx.ByteStream(body))

    def _write(self, request, visit):
        sent = json.loads(request.read())
        asked = visit, sent["reference"], sent["amount"]
        if self.model.promises["dedupes_for"] and not request.headers.get("Idempotency-Key"):
            self.world.judge.fail(1, "a write left without its key.")
        if wait := self.on_the_wire:
            self.on_the_wire = None
            try:
                self.model.write(*asked, fault="slow request")
            finally:
                wait()
            raise httpx.ReadTimeout("No answer.")
        answer = self.model.write(*asked, extra=sent.get("extra", False))
        if answer.status == 429:
            return 429, {"retry-after": self.random.choice(["2", "100"])}, b"{}"
        body = json.dumps(answer.word.as_json() if answer.word else {}).encode()
        if answer.word and self.world.fault({"reply cut short": 1}, 0.05):
            return 200, *_cut(body, len(body) // 2)
        return answer.status, {}, body

    def _quota(self, request, visit):
        return 429, {"retry-after": "2"}, b"{}"

    def _list(self, request, visit):
        words = self.model.read(visit, request.url.params["reference"])
        if words is None:
            return 401, {}, b"{}"
        other = {"id": "other", "reference": "theirs", "status": "done", "amount": 1}
        listed = [other] * self.others + [word.as_json() for word in words]
        start = int(request.url.params.get("start", 0))
        page, headers = {"data": listed[start : start + PAGE]}, {}
        if self.paging == "next":
            page["next"] = None
        if start + PAGE < len(listed):
            self.world.saw("second page")
            url = str(request.url.copy_set_param("start", start + PAGE))
            page |= PAGINGS[self.paging](url)
            if self.paging == "Link":
                headers["link"] = f'<{url}>; rel="next"'
            elif self.paging != "next":
                _read_in_part(words)
        return 200, headers, json.dumps(page).encode()

    def _report(self, request, visit):
        """One object to a line, so that the first half of it is as well formed as the whole."""
        words = self.model.read(visit, request.url.params["reference"])
        if words is None:
            return 401, {}, b""
        title = b"report\n"
        body = title + b"".join(json.dumps(word.as_json()).encode() + b"\n" for word in words)
        if self.world.fault({"reply cut short": 1}, 0.4):
            _read_in_part(words)
            return 200, *_cut(body, len(title))
        return 200, {"content-encoding": "gzip"}, gzip.compress(body, mtime=0)


def _cut(body, length):
    return {"content-encoding": "gzip"}, gzip.compress(body, 0, mtime=0)[: GZIP_HEAD + length]


def _read_in_part(words):
    for word in words:
        word.effect.troubles.append("a partial read")
