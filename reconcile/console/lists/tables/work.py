"""The lists of operations, and of the proposals and statements that settle them."""

from typing import Any

from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext_lazy as _
from django_tables2 import Table

from reconcile.console.lists.tables.base import Column
from reconcile.console.wording.markup import ago, money, number, risk, standing, state
from reconcile.console.wording.terms import STATES
from reconcile.db import clock
from reconcile.models import OperationRecord
from reconcile.models.proposals import Proposal
from reconcile.proposals import actions


def _stages(record: OperationRecord) -> str:
    pattern = '<span class="badge bare is-{1}" title="{0}">{2}<span class="unseen">: {0}</span></span>'
    badges = [(*STATES[stage.state], stage.name) for stage in record.stages.all()]
    return format_html_join(" ", pattern, badges)


def _status(record: OperationRecord) -> str:
    if record.run_at and record.is_scheduled(clock.now()):
        return format_html("{} <small>{}</small>", state("scheduled"), ago(record.run_at))
    return state(record.status)


class OperationTable(Table):
    operation = Column(_("Operation"), "operations/title", "main")
    status = Column(_("Status"), _status)
    stages = Column(_("Stages"), _stages, "wide-only")
    tenant = Column(_("Tenant"), lambda record: record.tenant or "–", "wide-only clip")
    started = Column(_("Started"), lambda record: ago(record.created_at), "muted")


class ResultTable(Table):
    as_cards = True

    operation = Column(_("Operation"), "operations/title", "main")
    match = Column(_("Why it matched"), "operations/match", "main")
    status = Column(_("Status"), _status)
    tenant = Column(_("Tenant"), lambda record: record.tenant or "–", "clip")
    started = Column(_("Started"), lambda record: ago(record.created_at), "muted")


class CancelTable(Table):
    as_cards = True

    operation = Column(_("Operation"), "operations/title", "main")
    status = Column(_("Status"), _status)
    stages = Column(_("Stages"), _stages)
    why = Column(_("Why"), lambda record: str(record.why_left_out))


def _proposer(proposal: Proposal) -> object:
    return proposal.proposer_name or (_("The command line") if proposal.submitted_at else "–")


def _present_risk(proposal: Any) -> str:
    return (
        "–"
        if proposal.action in actions.ON_STAGES and not proposal.present.count
        else risk(proposal.present.risk)
    )


class ProposalTable(Table):
    proposal = Column(_("Proposal"), "proposals/title", "main")
    state = Column(_("State"), lambda proposal: standing(proposal.state))
    risk = Column(_("Risk"), _present_risk)
    count = Column(_("Rows"), lambda proposal: number(proposal.present.count or "–"), "num wide-only")
    money = Column(_("Money"), "proposals/money", "num")
    by = Column(_("Proposed by"), _proposer, "wide-only clip")
    when = Column(_("When"), "proposals/when", "wide-only muted")


class ItemTable(Table):
    stage = Column(_("Stage"), "proposals/item", "main")
    amount = Column(_("Amount"), lambda item: money(item.amount, item.currency), "num")
    risk = Column(_("Risk"), "proposals/item_status")
    result = Column(_("Result"), "proposals/item_status")


class PreviewTable(Table):
    stage = Column(_("Stage"), "proposals/preview_stage", "main")
    state = Column(_("State"), lambda row: state(row.state), "wide-only")
    amount = Column(_("Amount"), lambda row: money(row.stage.amount, row.stage.currency), "num")
    risk = Column(_("Risk"), lambda row: risk(row.risk))
    why = Column(_("Why"), lambda row: row.why_left_out)


class StatementTable(Table):
    name = Column(_("File"), "statements/title", "nowrap", names_row=True)
    state = Column(_("State"), "statements/state")
    provider = Column(_("Provider"), lambda statement: statement.provider)
    tenant = Column(
        _("Tenant"), lambda statement: statement.tenant or ("–" if statement.account else _("All"))
    )
    count = Column(_("Rows"), lambda statement: number(statement.summary.get("rows", "")), "num")
    agreed = Column(_("Agreed"), "statements/agreed", "num")
    settles = Column(_("Settles"), "statements/settles", "num")
    added = Column(_("Added"), lambda statement: ago(statement.created_at))
    by = Column(_("By"), lambda statement: statement.created_by, "nowrap")


class MatchTable(Table):
    row = Column(_("Row"), lambda match: number(match.row.row or "–"), "num muted")
    theirs = Column(_("At the provider"), "statements/at_provider", "nowrap")
    status = Column(_("Status"), "statements/status")
    amount = Column(_("Amount"), lambda match: money(match.row.amount, match.row.currency), "num")
    ours = Column(_("Here"), "statements/here", "nowrap")
    our_state = Column(_("State when matched"), "statements/our_state")
    our_amount = Column(_("Our amount"), "statements/our_amount", "num")
    finding = Column(_("Finding"), "statements/finding")
