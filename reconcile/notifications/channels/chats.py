"""Group chats. Each gets plain text, in which nothing can format a line or notify a member."""

import base64
import hmac
import html
import time
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import urlsplit

import httpx
from django.utils.translation import gettext_lazy

from reconcile.conf.people import check_url
from reconcile.core.calls import Call
from reconcile.core.reasons import _
from reconcile.notifications.channels.base import Channel, Content, UrlChannel
from reconcile.outcomes import Done, Outcome, Rejected, Retry, Unknown

_BUSY = -1  # DingTalk and WeCom both ask for a retry after it.


class Slack(Channel):
    name, setting, label = "slack", "SLACK_WEBHOOK_URL", "Slack"
    rate = "1/s"  # An incoming webhook takes no more.

    def send(self, call: Call, destination: str, content: Content) -> Outcome:
        text = html.escape(f"{content.title}\n{content.text}", quote=False)
        call.http.post(destination, json={"text": f"{text}\n<{content.link}>" if content.link else text})
        return Done()

    def check(self, destination: Any) -> None:
        if destination != "":
            check_url(destination, self.setting)

    def secrets(self, destination: str) -> list[str]:
        return [destination, urlsplit(destination).path]


class Feishu(UrlChannel):
    """A custom bot, of Lark too. A "text" message would obey <at> tags, and the nodes of a "post" do not."""

    name, setting, label = "feishu", "FEISHU", gettext_lazy("Feishu")
    rate = "100/m"

    def send(self, call: Call, destination: Mapping[str, str], content: Content) -> Outcome:
        # A request may have 20 KB, and JSON may spend six bytes on one.
        lines = [[{"tag": "text", "text": _cut(content.text, 2000)}]]
        if content.link:
            lines.append([{"tag": "a", "text": content.action, "href": content.link}])
        # Every reader is shown the one language that is given, whatever its label.
        post = {"zh_cn": {"title": _cut(content.title, 800), "content": lines}}
        body: dict[str, Any] = {"msg_type": "post", "content": {"post": post}}
        if secret := destination.get("SECRET"):
            seconds = str(int(time.time()))
            body |= {"timestamp": seconds, "sign": _signature(key=f"{seconds}\n{secret}", text="")}
        return _outcome(call.http.post(destination["URL"], json=body), "code", "msg", too_fast=[11232])


class DingTalk(UrlChannel):
    """A custom robot. It notifies only those listed under "at", which is left out."""

    name, setting, label = "dingtalk", "DINGTALK", gettext_lazy("DingTalk")
    rate = "20/m"  # One more, and it takes nothing for ten minutes.

    def send(self, call: Call, destination: Mapping[str, str], content: Content) -> Outcome:
        url = httpx.URL(destination["URL"])
        if secret := destination.get("SECRET"):
            milliseconds = str(int(time.time() * 1000))
            sign = _signature(key=secret, text=f"{milliseconds}\n{secret}")
            url = url.copy_merge_params({"timestamp": milliseconds, "sign": sign})
        # A request may have 20,000 bytes.
        text = _with_link(f"{content.title}\n{content.text}", content.link, 3000)
        reply = call.http.post(url, json={"msgtype": "text", "text": {"content": text}})
        return _outcome(reply, "errcode", "errmsg", too_fast=[410100, 130101])


class WeCom(UrlChannel):
    """A group robot. The key in its URL is its only credential."""

    name, setting, label = "wecom", "WECOM", gettext_lazy("WeCom")
    keys = ("URL",)
    rate = "20/m"

    def send(self, call: Call, destination: Mapping[str, str], content: Content) -> Outcome:
        # <@name> would notify a member, and there is no escape for it.
        words = f"{content.title}\n{content.text}".replace("<@", "\N{FULLWIDTH LESS-THAN SIGN}@")
        body = {"msgtype": "text", "text": {"content": _with_link(words, content.link, 2048)}}
        return _outcome(call.http.post(destination["URL"], json=body), "errcode", "errmsg", too_fast=[45009])


def _signature(key: str, text: str) -> str:
    return base64.b64encode(hmac.digest(key.encode(), text.encode(), "sha256")).decode()


def _cut(text: str, most_bytes: int) -> str:
    return text.encode()[:most_bytes].decode(errors="ignore")


def _with_link(text: str, link: str, most_bytes: int) -> str:
    """The text gives way, so that the link stays whole."""
    ending = f"\n{link}" if link else ""
    return _cut(text, most_bytes - len(ending.encode())) + ending


def _outcome(reply: httpx.Response, code_at: str, words_at: str, too_fast: Collection[int]) -> Outcome:
    """These services answer 200 to what they refuse, and say so in the body."""
    try:
        answer = reply.json()
        code = int(answer[code_at])
    except (ValueError, KeyError, TypeError):
        return Unknown(_("The reply did not say whether the message was taken."))
    if code == 0:
        return Done()
    words = str(answer.get(words_at, ""))[:200]
    reason = _("The service answered with error %(number)s: %(words)s", number=code, words=words)
    if code in too_fast:
        return Retry(60, reason, throttled=True)
    return Retry(reason=reason) if code == _BUSY else Rejected(reason)
