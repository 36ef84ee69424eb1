"""The shipped refund, with its own stages, hook and books. Only its two providers are models."""

import json
from contextlib import suppress

from operations.refund import checking, gateway, stages
from operations.refund.models import Payment
from reconcile import SubjectInDoubt
from reconcile.core import registry
from tests.simulation.provider import KINDS, ModelProvider
from tests.simulation.stages import Sdk
from tests.simulation.work import Work

CAPTURED = 100


def _books_refuse(stage):
    """Its `on_change` has failed, and has not yet taken the present state."""
    known = json.loads(stage.known)
    return known.get("hook_failures") and known.get("hooked") != f"{stage.state} {stage.concern}"


class Refunds(Work):
    """Two refunds of one payment, which may not have room for both."""

    may_ask_anew = False

    def __init__(self, world):
        self.world, self.local, self.adopted = world, set(), set()
        self.amounts = {"first": 60, "second": world.random.choice([40, 60, 60])}
        self.keys = list(self.amounts)
        world.saw("refund")
        payments, mail = (Sdk(self._stand_in(stage)) for stage in (stages.pay, stages.notify))
        gateway.send = lambda _, call: payments.send(call, call.input["amount"])
        gateway.find = lambda _, call: payments.find(call)
        stages.mail.send = lambda call, *_, **__: mail.send(call)
        stages.mail.find = lambda call, *_: mail.find(call)
        for name, stage in stages.refund.stages.items():
            registry.handlers[
                registry.handler_name("refund", stages.refund.version, name, stage.provider_name)
            ] = stage
        Payment.objects.create(provider_ref="payment", captured=CAPTURED, currency="USD")

    def _stand_in(self, stage):
        world, kind = self.world, self.world.random.choice(list(KINDS))
        model = world.providers[stage.name] = ModelProvider(world, stage.provider_name, kind)
        model.moves_money = bool(stage.amount)
        vars(stage.provider).update(model.promises, rate=None, concurrency=None, live=None)
        lookup = {"pay": stages.find_refund, "notify": stages.find_notice}[stage.name]
        stage.lookup_function = lookup if model.looks_up else None
        vars(stage).pop("policy", None)
        return model

    def start(self, key):
        asked = {
            "payment": "payment",
            "amount": self.amounts[key],
            "currency": "USD",
            "email": "buyer@example.com",
        }
        with suppress(SubjectInDoubt):
            stages.refund.start(key, asked)

    def twin_of(self, key):
        """Each refund is wanted for itself."""

    def check(self):
        judge, sql = self.world.judge, self.world.database.sql
        ((booked,),) = sql("SELECT held + settled FROM operations_payment")
        ((balance,),) = sql("SELECT coalesce(sum(amount), 0) FROM operations_ledgerentry")
        if booked > CAPTURED or balance:
            judge.fail(6, f"{booked} of {CAPTURED} is held or settled, and the ledger sums to {balance}.")
        held = {
            each.name_in_ledger[0]
            for each in self.world.stages
            if (each.name, each.state) == ("hold", "done")
        }
        keys = {
            effect.stage[0]
            for effect in self.world.providers["pay"].effects
            if effect.stands
            and (effect.stage[0] in held or not effect.send.forgotten)  # A restore may lose the hold too.
            and not judge.untrue(effect, self.world.clock.now)
            and not judge.is_a_forgotten_redo(effect)
            and not judge.risk_was_accepted(effect)
        }
        paid = sum(self.amounts[key] for key in keys)
        if (paid > booked and not self.world.seen["restore"]) or paid > CAPTURED:
            judge.fail(6, f"the provider has refunded {paid} of {CAPTURED}, and the books have {booked}.")

    def check_at_rest(self):
        """The refund's own ledger check must find nothing that has no case."""
        if not any(stage.concern and _books_refuse(stage) for stage in self.world.stages):
            for words in checking.in_the_books(stages.refund):
                self.world.judge.fail(6, words)
