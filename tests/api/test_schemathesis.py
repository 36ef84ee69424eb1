"""Schemathesis against the live API.

SCHEMATHESIS_EXAMPLES=N makes it a long run with every phase, which needs pytest's --timeout=0.
SCHEMATHESIS_SEED=N makes it another run.
"""

import os
import re
import subprocess
import sys

import pytest

from reconcile.models.api import Claim
from reconcile.models.cases import Case
from reconcile.models.proposals import Proposal
from tests.api.conftest import Caller

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "negative_data_rejection",
    "unsupported_method",
    "ignored_auth",
]


@pytest.mark.long
@pytest.mark.sqlite  # So that it meets the newest Schemathesis. The one that suits the oldest pytest errs.
def test_schemathesis_finds_no_server_error_or_schema_mismatch(
    payout, live_server, admin_user, configure, tmp_path
):
    configure(API={"LIST_RATE": "100000/s"})
    payout()
    caller = Caller(["read", "start", "adopt", "work", "cases", "draft"], owner=admin_user)
    for key in range(8):  # Rows for it to find: cases, drafts, a running claim, and steps to claim.
        started = caller.start(f"k{key}", input={"iban": "DE02120300000000202051"})
        if key < 4:
            claim = caller.claim(started).json()
        if key < 3:
            caller.report(claim, "rejected")
    case = Case.objects.first()
    proposal = caller.post(f"/cases/{Case.objects.last().id}/proposals").json()
    known = {
        "getOperation": {"path.id": started},
        "listEvidence": {"path.id": case.operation_id},
        "draft": {"path.id": case.operation_id},
        "cancel": {"path.id": started},
        "claim": {"path.id": started - 1, "path.stage": "transfer"},
        "report": {"path.claim": claim["id"]},
        "start": {"body.operation": "payout"},
        "adopt": {"body.operation": "payout"},
        "getCase": {"path.id": case.id},
        "assign": {"path.id": case.id},
        "propose": {"path.id": case.id},
        "getProposal": {"path.id": proposal["id"]},
    }
    (tmp_path / "schemathesis.toml").write_text(
        "".join(
            f'[[operations]]\ninclude-operation-id = "{name}"\n[operations.parameters]\n'
            + "".join(f'"{place}" = {value!r}\n' for place, value in values.items())
            for name, values in known.items()
        )
    )
    options = {
        "header": f"Authorization: Bearer {caller.secret}",
        "checks": ",".join(CHECKS),
        "phases": "coverage,fuzzing,stateful" if "SCHEMATHESIS_EXAMPLES" in os.environ else "fuzzing",
        "max-examples": os.environ.get("SCHEMATHESIS_EXAMPLES", "15"),
        "seed": os.environ.get("SCHEMATHESIS_SEED", "1"),
        "suppress-health-check": "all",
        "generation-database": "none",
    }
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{live_server.url}/ops/api/v1/openapi.json"]
    command += [f"--{name}={value}" for name, value in options.items()]
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    assert re.search(r"Tested: 17\b", done.stdout)
    # It got past validation, into the engine and the cases.
    assert Claim.objects.get(id=claim["id"]).reports and Claim.objects.count() > 4
    assert Proposal.objects.filter(operation=case.operation, state="pending").exists()
    assert caller.get("/operations", limit=200).json()["items"][8:]
