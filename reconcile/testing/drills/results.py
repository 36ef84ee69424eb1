"""What a drill found."""

from collections import Counter
from dataclasses import asdict, dataclass
from itertools import groupby
from operator import attrgetter
from typing import Any

from reconcile.review.coverage import FAILED, NOT_APPLICABLE, PASSED, TESTS, UNVERIFIED, Result


class NotApplicable(Exception):
    """The drill does not apply to the operation. The message says why."""


@dataclass
class Report:
    database: str
    results: list[Result]

    @property
    def failed(self) -> list[Result]:
        return [result for result in self.results if result.status == FAILED]

    @property
    def passed(self) -> list[Result]:
        return [result for result in self.results if result.status == PASSED]

    @property
    def unverified(self) -> list[Result]:
        return [result for result in self.results if result.status == UNVERIFIED]

    def as_json(self) -> dict[str, Any]:
        results = [
            {**asdict(result), "test_name": result.test_name, "status": result.status}
            for result in self.results
        ]
        return {"report": "drill", "format": 1, "database": self.database, "results": results}

    def as_text(self, *, everything: bool = False) -> str:
        lines = []
        for (name, version), results in groupby(self.results, attrgetter("operation", "version")):
            lines.append(f"{name} v{version}")
            for result in results:
                word = result.status.replace("_", " ")
                word = word.upper() if result.status == FAILED else word
                test_name, description = TESTS[result.test]
                lines.append(f"  {test_name:<15}  {word:<15} {description}")
                rest = (
                    result.said(PASSED) + result.said(UNVERIFIED) if everything else _why_unverified(result)
                )
                said = result.said(FAILED) + rest
                lines += [f"          {text}" for text in said]
                left_out = "" if result.status == NOT_APPLICABLE else "Left out: "
                lines += [f"          {left_out}{text}" for text in result.said(NOT_APPLICABLE)]
        counts = Counter(result.status for result in self.results)
        total = f"{counts[PASSED]} passed, {counts[FAILED]} failed, {counts[NOT_APPLICABLE]} not applicable"
        total += f", {counts[UNVERIFIED]} unverified" if counts[UNVERIFIED] else ""
        return "\n".join([*lines, "", f"{total}, on a throwaway {self.database} database."])


def _why_unverified(result: Result) -> list[str]:
    """A stage's last such finding says why."""
    last = {finding.stage: finding.text for finding in result.findings if finding.status == UNVERIFIED}
    return [f"{stage}: {text}" for stage, text in last.items() if stage]
