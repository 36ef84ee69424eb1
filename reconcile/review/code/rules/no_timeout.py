from collections.abc import Iterator

from reconcile.review.code import clients, timeouts
from reconcile.review.code.analysis import Analysis
from reconcile.review.code.faults import Cause, Fault
from reconcile.review.code.graph import Site
from reconcile.review.code.routes import Route

_HARM = "If the other side stalls, the call ties up its worker for as long as that lasts."
_FIXES = {
    clients.REQUESTS: "Pass timeout=(2, 5): the seconds to connect, and to wait for the reply.",
    clients.HTTPX: "Replace None with httpx.Timeout(5, connect=2).",
    clients.AIOHTTP: "Pass timeout=aiohttp.ClientTimeout(total=30).",
    clients.URLLIB: "Call urlopen with timeout=5.",
    clients.HTTP_CLIENT: "Pass timeout=5 where the connection is made.",
    clients.SMTP: "Pass timeout=10 where the connection is made.",
    clients.BOTO3: "Give the client's Config a read_timeout.",
    clients.TWILIO: "Make the client with http_client=TwilioHttpClient(timeout=10).",
}


def find(analysis: Analysis) -> Iterator[Fault]:
    for site in analysis.graph.outside_calls:
        if _is_in_a_script(analysis, site):
            continue

        def is_known(route: Route) -> bool:
            return len(route) > 3 or timeouts.on(analysis, route) is not timeouts.UNKNOWN

        for route in analysis.routes.to(site, stop=is_known):
            if timeouts.on(analysis, route) is None:
                yield _fault(analysis, route)


def _is_in_a_script(analysis: Analysis, site: Site) -> bool:
    """A developer's script, which no entry point leads to, holds no worker."""
    folder = site.frame.scope.path.parent
    is_apart = folder.name in ("scripts", "bin", "tools") and folder != analysis.root
    return (
        is_apart
        and folder / "__init__.py" not in analysis.project.modules
        and site.frame not in analysis.reachable
    )


def _fault(analysis: Analysis, route: Route) -> Fault:
    site, settings = route[-1], analysis.settings
    assert site.outside
    if site.outside.client is clients.MAIL:  # One setting mends every message.
        setting = (
            settings.code("EMAIL_TIMEOUT") or settings.code("EMAIL_BACKEND") or settings.code("EMAIL_HOST")
        )
        message = f"Mail goes over SMTP with no EMAIL_TIMEOUT, so sending has no time limit. {_HARM}"
        return Fault("no_timeout", setting or site.code, message, "Set EMAIL_TIMEOUT = 10.", route)
    fix = _FIXES[site.outside.client]
    if site.frame in analysis.in_stages:
        fix = "Use call.http, or pass timeout=call.time_left."
    cause = Cause(route[0].code, "gives no timeout") if len(route) > 1 else None
    return Fault(
        "no_timeout", site.code, f"{site.outside.name} has no time limit. {_HARM}", fix, route, cause
    )
