"""Lists the public names, with their signatures, and the routes. `record` runs this on the release."""

import inspect
import re
import sys
from importlib import import_module
from pathlib import Path

import django
from django.conf import settings
from django.urls import get_resolver

# With no names, it is the module's `__all__`, or else all that it defines.
PUBLIC = {
    "reconcile": "",
    "reconcile.apps": "",
    "reconcile.errors": "",
    "reconcile.guard": "Guard",
    "reconcile.logs": "JsonFormatter hush",
    "reconcile.models": "",
    "reconcile.money": "",
    "reconcile.providers.direct": "asking",
    "reconcile.providers.events": "",
    "reconcile.providers.json_api": "JsonApi Fields",
    "reconcile.providers.postmark": "Postmark",
    "reconcile.providers.s3": "S3",
    "reconcile.providers.smtp": "Smtp",
    "reconcile.providers.standard_webhooks": "StandardWebhooks",
    "reconcile.providers.stripe": "Stripe",
    "reconcile.providers.twilio": "Twilio",
    "reconcile.signals": "stage_settled operation_settled operations_erased value_sought Copies",
    "reconcile.site.cli": "main",
    "reconcile.spreadsheet": "",
    "reconcile.testing": "",
    "reconcile.testing.clock": "run_to_rest",
    "reconcile.testing.conformance": "",
    "reconcile.testing.drills": "",
    "reconcile.testing.factories": "",
    "reconcile.testing.plugin": "reconcile_clock run_to_rest reconcile_sandbox drill",
    "reconcile.testing.proxy": "",
    "reconcile.testing.sandbox": "",
    "reconcile.throttle": "throttled check Throttled",
    "reconcile.urls": "urlpatterns",
    "operations.campaign.sending": "launch",
    "operations.export.orders": "save",
    "operations.export.requests": "request_export adopt_export",
    "operations.merchants": "Merchant",
    "operations.refund.models": "Payment",
    "operations.refund.stages": "refund",
    "operations.urls": "urlpatterns",
}


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith(("reconcile", "operations"))


def signature_of(thing):
    """Without annotations or the values of defaults. It is "" for what is not ours to call."""
    function = thing.__init__ if inspect.isclass(thing) else thing
    if not (inspect.isfunction(function) or inspect.ismethod(function)) or not is_ours(function):
        return ""
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else ...)
        for each in inspect.signature(thing).parameters.values()
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "...")


def names():
    """Of a class's members, those that the manual's code names are public, and so are a model's fields."""
    manual = "".join(page.read_text() for page in (settings.ROOT / "docs").rglob("*.md"))
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`\n]+`", manual, re.DOTALL))))
    for path, listed in PUBLIC.items():
        module = import_module(path)
        defined = [name for name, thing in vars(module).items() if getattr(thing, "__module__", "") == path]
        for name in listed.split() or getattr(module, "__all__", defined):
            if name.startswith("_"):
                continue
            thing = getattr(module, name)
            yield f"{path}:{name}{signature_of(thing)}"
            if inspect.isclass(thing):
                members = {member for base in filter(is_ours, thing.__mro__) for member in vars(base)}
                fields = {each.name for each in getattr(getattr(thing, "_meta", None), "fields", ())}
                for member in sorted(members & documented | fields):
                    if not member.startswith("_"):
                        yield f"{path}:{name}.{member}{signature_of(getattr(thing, member))}"


def routes():
    for namespace, (prefix, resolver) in sorted(get_resolver().namespace_dict.items()):
        for name in sorted(each for each in resolver.reverse_dict if isinstance(each, str)):
            for ((path, _),), *_ in resolver.reverse_dict.getlist(name):
                yield f"{namespace}:{name} /{prefix}" + re.sub(r"%\((\w+)\)s", r"{\1}", path)


if __name__ == "__main__":
    django.setup()
    for title, lines in (("names", names()), ("routes", routes())):
        Path(sys.argv[1], f"{title}.txt").write_text("".join(f"{line}\n" for line in lines))
