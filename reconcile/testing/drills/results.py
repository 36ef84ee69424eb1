"""What a drill found."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from itertools import groupby
from typing import Any

from reconcile.review.coverage import FAILED, NOT_APPLICABLE, PASSED, TESTS


class NotApplicable(Exception):
    """Its text is the reason."""


@dataclass
class Finding:
    stage: str  # Blank where it is about the whole operation.
    status: str
    text: str


@dataclass
class Result:
    operation: str
    version: int
    fingerprint: str
    test: str
    findings: list[Finding] = field(default_factory=list)

    @property
    def status(self) -> str:
        found = {each.status for each in self.findings}
        return next((status for status in (FAILED, PASSED) if status in found), NOT_APPLICABLE)

    def said(self, status: str) -> list[str]:
        chosen = (each for each in self.findings if each.status == status)
        return [f"{each.stage}: {each.text}" if each.stage else each.text for each in chosen]


@dataclass
class Report:
    database: str
    results: list[Result]

    @property
    def failed(self) -> list[Result]:
        return [each for each in self.results if each.status == FAILED]

    @property
    def passed(self) -> list[Result]:
        return [each for each in self.results if each.status == PASSED]

    def as_json(self) -> dict[str, Any]:
        results = [{**asdict(each), "status": each.status} for each in self.results]
        return {"report": "drill", "format": 1, "database": self.database, "results": results}

    def as_text(self, *, everything: bool = False) -> str:
        lines = []
        for (name, version), results in groupby(self.results, lambda each: (each.operation, each.version)):
            lines.append(f"{name} v{version}")
            for result in results:
                word = result.status.replace("_", " ")
                lines.append(
                    f"  {result.test}  {word.upper() if word == FAILED else word:<15} {TESTS[result.test]}"
                )
                said = result.said(FAILED) + (result.said(PASSED) if everything else [])
                lines += [f"          {text}" for text in said]
                left_out = "" if result.status == NOT_APPLICABLE else "Left out: "
                lines += [f"          {left_out}{text}" for text in result.said(NOT_APPLICABLE)]
        counts = Counter(each.status for each in self.results)
        total = f"{counts[PASSED]} passed, {counts[FAILED]} failed, {counts[NOT_APPLICABLE]} not applicable"
        return "\n".join([*lines, "", f"{total}, on a throwaway {self.database} database."])
