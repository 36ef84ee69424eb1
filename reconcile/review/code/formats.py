"""The report as text, JSON, SARIF or Markdown."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from reconcile.review.code.faults import RULES
from reconcile.review.code.findings import Finding, Step
from reconcile.review.code.report import Report

_LISTED = 10  # Of the jobs and of the calls that were not followed. The JSON has them all.


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _summary(report: Report) -> str:
    text = f"{_count(len(report.findings), 'finding')} in {_count(report.files, 'file')}, "
    text += f"with {_count(len(report.jobs), 'job')}."
    if report.silenced:
        text += f" Comments silence {report.silenced:,} more."
    if report.unfollowed:
        text += f" {_count(len(report.unfollowed), 'call')} could not be followed."
    return text


def _job(job: dict[str, Any]) -> str:
    calls = [f"{each['call']} (timeout: {each['timeout']}, key: {each['key']})" for each in job["calls"]]
    queued_by = [f"{each['path']}:{each['line']}" for each in job["queued_by"]]
    retries = "" if job["queue"] == "Reconcile" else f", retries: {job['retries']}"
    said = {"Queued at": queued_by, "Calls": calls, "Tests": job["tests"]}
    lists = (f"{label}: {', '.join(_first(each, 3)) or 'none seen'}." for label, each in said.items())
    return f"{job['name']} ({job['queue']}{retries}). {' '.join(lists)}"


def _first(lines: list[str], number: int) -> list[str]:
    return lines[:number] + [f"and {len(lines) - number:,} more"] * (len(lines) > number)


def _sections(report: Report) -> Iterator[tuple[str, list[str]]]:
    calling = [_job(job) for job in report.jobs if job["calls"]]
    unfollowed = [
        f"{each['path']}:{each['line']}: {each['call']}. {each['reason']}" for each in report.unfollowed
    ]
    sections = {
        "Jobs that call outside": _first(calling, _LISTED),
        "Not followed": _first(unfollowed, _LISTED),
        "Skipped": [f"{each.path}:{each.line}: {each.reason}" for each in report.skipped],
    }
    return ((title, lines) for title, lines in sections.items() if lines)


def _others(finding: Finding) -> list[str]:
    starts = list(dict.fromkeys(f"{chain[0].path}:{chain[0].line}" for chain in finding.other_chains))
    return [f"The same holds from {', '.join(_first(starts, 3))}."] if starts else []


def as_text(report: Report) -> str:
    lines = []
    for finding in report.findings:
        lines += [
            f"{finding.path}:{finding.line}: {finding.rule} ({finding.requirement})",
            f"  {finding.message}",
        ]
        lines += [f"    {step.path}:{step.line}: {step.text}" for step in finding.chain]
        lines += [f"  {each}" for each in _others(finding)]
        lines += [f"  Fix: {finding.fix}", ""]
    for title, listed in _sections(report):
        lines += [f"{title}:", *(f"  {each}" for each in listed), ""]
    return "\n".join(map(_printable, [*lines, _summary(report)]))


def _printable(text: str) -> str:
    """A file's name may hold a line break, a terminal's escape or bytes that are not text."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def as_markdown(report: Report) -> str:
    lines = ["## Review for lost and repeated work", "", _summary(report), ""]
    for finding in report.findings:
        where = _plain(f"{finding.path}:{finding.line}")
        lines += [f"### `{finding.rule}` ({finding.requirement}) at {where}", "", _plain(finding.message), ""]
        lines += [f"1. {_plain(f'{step.path}:{step.line}: {step.text}')}" for step in finding.chain]
        lines += [line for each in _others(finding) for line in ("", _plain(each))]
        lines += ["", f"**Fix:** {_plain(finding.fix)}", ""]
    for title, listed in _sections(report):
        lines += [f"### {title}", "", *(f"- {_plain(each)}" for each in listed), ""]
    return "\n".join(lines).rstrip()


def _plain(text: str) -> str:
    """Escaped, and with each decorator as code, which a forge would otherwise take for a user's name."""
    escaped = re.sub(r"[\\`*\[\]<>|&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _printable(text))
    return re.sub(r"@[\w.]*[^\W_]", r"`\g<0>`", escaped)


def as_sarif(report: Report) -> str:
    rules = [
        {
            "id": name,
            "shortDescription": {"text": rule.description},
            "properties": {"tags": [rule.requirement]},
        }
        for name, rule in RULES.items()
    ]
    notes = [("warning", each.path, each.line, each.reason) for each in report.skipped]
    notes += [
        ("note", each["path"], each["line"], f"{each['call']}: {each['reason']}")
        for each in report.unfollowed
    ]
    notifications = [
        {"level": level, "message": {"text": text}, "locations": [_location(path, line)]}
        for level, path, line, text in notes
    ]
    run = {
        "tool": {"driver": {"name": "Reconcile", "rules": rules}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notifications}],
        "results": [_result(finding) for finding in report.findings],
    }
    schema = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2)


def _result(finding: Finding) -> dict[str, Any]:
    return {
        "ruleId": finding.rule,
        "ruleIndex": list(RULES).index(finding.rule),
        "level": "error",
        "message": {"text": f"{finding.message} {finding.fix}"},
        "locations": [_location(finding.path, finding.line)],
        "codeFlows": [_flow(chain) for chain in (finding.chain, *finding.other_chains)],
        "properties": {"requirement": finding.requirement},
    }


def _flow(chain: list[Step]) -> dict[str, Any]:
    steps = [{**_location(step.path, step.line), "message": {"text": step.text}} for step in chain]
    return {"threadFlows": [{"locations": [{"location": step} for step in steps]}]}


def _location(path: str, line: int) -> dict[str, Any]:
    uri = Path(path).as_uri() if Path(path).is_absolute() else quote(path, errors="surrogateescape")
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line}}}


FORMATS: dict[str, Callable[[Report], str]] = {
    "text": as_text,
    "json": lambda report: json.dumps(report.as_json(), indent=2),
    "sarif": as_sarif,
    "markdown": as_markdown,
}
