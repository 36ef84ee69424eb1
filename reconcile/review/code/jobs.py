"""Each job and stage, from who queues it to the calls that it makes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from reconcile.review.code import clients, entries, files, keys, timeouts, writes
from reconcile.review.code.analysis import Analysis
from reconcile.review.code.constants import UNKNOWN, is_number
from reconcile.review.code.graph import Site
from reconcile.review.code.routes import Route
from reconcile.review.code.values import Frame, Library


def traces(analysis: Analysis, tests: list[Path]) -> Iterator[tuple[Frame, dict[str, Any]]]:
    kinds = (entries.STAGE, entries.LOCAL_STAGE)
    stages = [frame for frame in analysis.entries if analysis.kind_of(frame) in kinds]
    jobs = {job.frame: job for job in analysis.queues.jobs}
    frames = list(dict.fromkeys([*jobs, *stages]))
    names = {frame: jobs[frame].name if frame in jobs else frame.scope.short_name for frame in frames}
    # A name of one word, such as `notify`, is common, so a test must also name the job's app.
    sought = {
        frame: {name, *([] if "_" in name.strip("_") else [_app_of(frame)])} for frame, name in names.items()
    }
    mentions, queued_by = _mentions(tests, set().union(*sought.values())), _queued_by(analysis, stages)
    for frame in frames:
        job, routes = jobs.get(frame), analysis.routes_from(frame)
        yield (
            frame,
            {
                "name": frame.scope.name.removesuffix(".run") if job and frame.owner else frame.scope.name,
                "queue": job.queue if job else "Reconcile",
                "path": files.shown(frame.scope.path),
                "line": frame.scope.line,
                "queued_by": [_where(site) for site in queued_by[frame]],
                "calls": [_call(analysis, route) for route in routes if route[-1].outside],
                "queues": sorted({_job_queued(route[-1]) for route in routes if route[-1].enqueue}),
                "time_limit": _amount(analysis.queues.time_limit(job) if job else UNKNOWN),
                "retries": _amount(analysis.queues.retries_in_use(job) if job else UNKNOWN),
                "acks_late": bool(job and analysis.queues.acknowledges_late(job)),
                "protected": frame in stages,
                "tests": sorted(set.intersection(*(mentions[each] for each in sought[frame]))),
            },
        )


def _app_of(frame: Frame) -> str:
    path = frame.scope.path
    return path.parent.name if (path.parent / "__init__.py").exists() else path.stem


def _mentions(tests: list[Path], names: set[str]) -> dict[str, set[str]]:
    found = defaultdict(set)
    for path in sorted(tests) if names else ():
        with suppress(OSError):
            for name in names.intersection(
                [*path.parts, *re.findall(r"\w+", path.read_text(errors="replace"))]
            ):
                found[name].add(files.shown(path))
    return found


def _queued_by(analysis: Analysis, stages: list[Frame]) -> dict[Frame, list[Site]]:
    found = defaultdict(list)
    for site in analysis.graph.enqueues:
        if site.enqueue and site.enqueue.job and site.frame == Frame.of(site.frame.scope):
            found[site.enqueue.job.frame].append(site)
    starts = defaultdict(list)
    for site in analysis.graph.unfollowed if stages else ():
        called = analysis.names.value(site.node.func, site.frame)
        if isinstance(called, Library) and called.calls and entries.STARTS.fullmatch(called.name):
            starts[called.calls[0].node].append(site)
    for stage in stages:
        for decorator in stage.scope.decorators:
            made = analysis.names.value(decorator, stage.outer)
            found[stage] += starts[made.calls[0].node] if isinstance(made, Library) and made.calls else []
    return found


def _where(site: Site) -> dict[str, Any]:
    scope = site.frame.scope
    return {"path": files.shown(scope.path), "line": site.node.lineno, "function": scope.name}


def _job_queued(site: Site) -> str:
    return site.enqueue.job.frame.scope.name if site.enqueue and site.enqueue.job else "unknown"


def _call(analysis: Analysis, route: Route) -> dict[str, Any]:
    site = route[-1]
    assert site.outside
    given = [key for each in route for key in keys.of_call(analysis, each)]
    is_fresh = any(any(keys.fresh_sources(analysis, key)) for key in given)
    is_keyed = site.outside.client is clients.OURS or keys.is_keyed(analysis, route, callers=0)
    return {
        "call": site.outside.name,
        **_where(site),
        "writes": writes.is_write(analysis, route),
        "timeout": _amount(timeouts.on(analysis, route)),
        "key": "fresh" if is_fresh else "stable" if is_keyed else "none",
    }


def _amount(value: Any) -> float | str:
    return value if is_number(value) else "unlimited" if value is None else "unknown"
