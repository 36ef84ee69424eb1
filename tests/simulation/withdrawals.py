"""People take back rulings and statements' rows, true ones as well as false.

It has a random generator of its own, so that a history without a withdrawal is the same as it was.
"""

import random

from reconcile.core import replay
from reconcile.engine import withdrawal
from reconcile.engine.batch import locked_batch
from reconcile.models import Evidence, Pause, Stage
from reconcile.proposals import withdrawals


class Withdrawals:
    def __init__(self, world):
        self.world, self.random = world, random.Random(f"withdrawals {world.seed}")
        self.happen = self.random.random() < 0.3

    def is_due(self):
        world = self.world
        has_some = world.seen["ruling"] or world.seen["word by statement"]
        return self.happen and has_some and self.random.random() < 0.3

    def withdraw(self):
        # The judge's record of what we were told cannot follow a statement's withdrawal through a restore.
        with_statements = not (self.world.restores or self.world.seen["backup"])
        rows = [
            row
            for row in withdrawal.still_counting(list(Evidence.objects.order_by("id")))
            if withdrawal.is_ruling(row) or (with_statements and row.source == "statement")
        ]
        if not rows:
            return
        row = self.random.choice(rows)
        self.world.say(f"  {row.kind} by {row.source} is withdrawn")
        self.world.saw(f"withdrawn {row.source}")
        with locked_batch() as batch:
            batch.lock_stages([row.stage_id])
            results = withdrawal.withdraw(batch, [row], "first", "")
            listed = [row.stage_id] if row.source == "statement" and row.kind != "rejected" else []
            left = withdrawals.leftovers(batch, results, withdrawal.finish(batch, results, "first"), listed)
        withdrawals.open_cases(left, str(row.id), {})
        self.world.records.forget(row.id)

    def resume(self):
        if self.happen:
            Pause.objects.filter(scope="record").delete()

    def check_histories(self):
        """Whatever has happened, the history must give the facts, or nothing in it could be withdrawn."""
        for stage in Stage.objects.all():
            evidence = list(stage.evidence.order_by("id"))
            history = withdrawal.history_of(evidence, list(stage.attempts.order_by("number")))
            final, gone = (
                stage.definition.policy.failures_are_final,
                set(map(withdrawal.withdrawn_id, evidence)),
            )
            again = replay.replay(history, stage.facts, final, gone)
            assert again.agrees_with(stage.facts), f"The history of {stage.name} does not give its facts."
            assert again.provider_ref == stage.provider_ref, f"The history of {stage.name} gives another id."
