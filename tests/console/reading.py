"""Reading pages as a person does."""

import html
import re

from django.utils.html import strip_tags


def text_of(response):
    spaced = re.sub(r"<(?!/?strong)", " <", response.text)
    return html.unescape(" ".join(strip_tags(spaced).split()))


def text_at(client, path):
    return text_of(client.get(f"/ops/{path}"))


def csv_at(client, path):
    return b"".join(client.get(f"/ops/{path}").streaming_content).decode()


def told(client, path, **form):
    """The message that a form ends in."""
    page = client.post(f"/ops/{path}", form, follow=True).text
    return html.unescape(" ".join(re.findall(r"data-flash[^>]*>(.*?)</p>", page, re.DOTALL))).strip()


def keys_in(response):
    return re.findall(r'data-open>\s*<span class="muted">[^<]*</span>\s+([^<]*?)\s*</a>', response.text)


def field(response, name):
    return html.unescape(re.search(rf'name="{name}"\s+value="([^"]*)"', response.text)[1])
