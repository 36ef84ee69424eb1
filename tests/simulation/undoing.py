"""Abandoning, and invariant 12: no order of clicks, crashes and late webhooks both ships and refunds."""

from contextlib import suppress
from math import inf

from reconcile.errors import Refused
from reconcile.models import OperationRecord
from reconcile.proposals import abandoning

_OPERATIONS = "SELECT id, key, status, abandoned_at FROM reconcile_operation WHERE key LIKE 'k%'"


def any_record(world):
    return OperationRecord.objects.get(id=world.random.choice(world.stages).operation_id)


class Undoing:
    def __init__(self, world):
        self.world, self.sql = world, world.database.sql
        self.kinds = {}  # By stage, in the order of declaration: "undo", "final", "may stay" or "children".
        self.stages_of = {"work": [], "part": []}
        self.earlier = {}  # By stage: all those that it waits for.
        self.asked = set()  # The keys that the host has abandoned.
        self.abandoned = {}  # By key: when the database first showed it.
        self.undos = []  # The markers of undos.

    def declared(self, stage, kind):
        self.kinds[stage.name] = kind
        self.stages_of[stage.operation.name].append(stage.name)
        self.earlier[stage.name] = {
            *stage.after,
            *(name for each in stage.after for name in self.earlier[each]),
        }
        self.world.say(f"stage {stage.name}: {kind}, after {stage.after}")

    def by_the_host(self):
        record = any_record(self.world)
        if self.world.random.random() < 0.7:
            record = record.parent or record
        self.asked.add(record.key)
        record.definition.abandon(record.key)

    def propose(self):
        people = self.world.people
        with suppress(Refused):
            user = self.world.random.choice(people.users)
            proposal = abandoning.propose(user, any_record(self.world), "Unwanted.")
            if proposal.proposer == user:
                people.open_page(proposal, user, is_fresh=True)

    def repeat_after_a_restore(self):
        if self.world.seen["restore"]:
            for record in OperationRecord.objects.filter(key__in=self.abandoned).order_by("id"):
                record.definition.abandon(record.key)

    def marked(self, send):
        (key, name), judge = send.stage, self.world.judge
        if not name.startswith("undo_"):
            if key in self.abandoned or "k" in self.abandoned:
                judge.fail(12, f"{send.stage} was sent after its work was abandoned.")
            return
        self.world.saw("undo")
        self.undos.append(send)
        if name != "undo_P" and not self._was_done((key, name.removeprefix("undo_")), inf):
            judge.fail(12, f"{send.stage} was sent, and there was nothing to undo.")

    def _was_done(self, stage, moment):
        rulings = self.world.records.rulings[stage]
        effects = self.world.judge.effects(stage)
        return any(kind == "done" for _, kind in rulings) or any(
            effect.was_done and effect.at <= moment and not effect.extra for effect in effects
        )

    def _left_standing(self, key, names, moment):
        """The effects that stand, were not undone by then, and that nothing false had hidden."""
        judge = self.world.judge
        return [
            effect
            for name in names
            if self.kinds[name] != "may stay" and not self._was_done((key, f"undo_{name}"), moment)
            for effect in judge.effects((key, name))
            if effect.stands
            and not judge.is_a_forgotten_redo(effect)
            and not (effect.wrong and self.world.providers[name].replaceable)
            and not self._excuses(effect, moment)
        ]

    def _excuses(self, effect, moment):
        """A lookup that failed excuses nothing here: no person stands between a refusal and the undo."""
        judge, model = self.world.judge, self.world.providers[effect.stage[1]]
        excuses = judge.excuses(effect, moment, for_a_proof=True)
        is_checkable = model.looks_up and model.promises["lookup_lag"] is not None and not effect.extra
        if (
            is_checkable
            and effect.troubles == ["a refusal of what it has"]
            and effect.send.said == "rejected"
        ):
            return excuses - {"provider_word"}
        return excuses

    def _first(self, key, name):
        """The stages that must be clear before this one is undone, by key."""
        names = self._stages(key)
        beside = [each for each in names if self.kinds[each] == "final" and each not in self.earlier[name]]
        first = self._with_children(key, {*names[names.index(name) + 1 :], *beside})
        if key != "k" and not self._was_asked_for(key, itself=True):
            first |= self._first("k", "P")
        return first

    def _stages(self, key):
        return self.stages_of["work" if key == "k" else "part"]

    def _with_children(self, key, names):
        children = self.world.work.family.keys if "P" in names else ()
        return {key: names, **{child: set(self._stages(child)) for child in children}}

    def check(self):
        world, now = self.world, self.world.clock.now
        for _, key, status, abandoned_at in self.sql(_OPERATIONS):
            if abandoned_at and key not in self.abandoned:
                self.abandoned[key] = now
                world.saw("abandoned")
                if not self._was_asked_for(key):
                    world.judge.fail(12, f"{key} was abandoned with no approval.")
            if status == "undone":
                world.saw("undone")
                family = self._with_children(key, self._stages(key))
                for effect in [
                    each for of in family for each in self._left_standing(of, sorted(family[of]), now)
                ]:
                    if not self._is_yet_to_be_read(effect):
                        world.judge.fail(12, f"{key} is undone, and {effect.id} stands.")
        for send in self.undos:
            key, name = send.stage
            if key not in self.abandoned:
                world.judge.fail(12, f"{send.stage} was sent, and its work was not abandoned.")
            for other, names in self._first(key, name.removeprefix("undo_")).items():
                for effect in self._left_standing(other, sorted(names), send.at):
                    world.judge.fail(
                        12, f"{send.stage} was sent, and {effect.id} stands.", "shipped and refunded"
                    )

    def _is_yet_to_be_read(self, effect):
        """A status follows what has been read. Only the sending of an undo waits for what is stored."""
        return self.world.judge.excuses(effect, self.world.clock.now)

    def _was_asked_for(self, key, itself=False):
        approved = [
            seen.proposal.operation.key
            for seen in self.world.people.seen.values()
            if seen.proposal.action == "abandon"
            and set(seen.approved_by) - {seen.proposer}
            and not seen.withdrawn
        ]
        return any(each == key or (each == "k" and not itself) for each in (*self.asked, *approved))

    def check_at_rest(self):
        for _, key, status, abandoned_at in self.sql(_OPERATIONS):
            cases = "SELECT 1 FROM reconcile_case WHERE closed_at IS NULL OR closed_by != ''"
            if abandoned_at and status != "undone" and not self.sql(cases):
                self.world.judge.fail(12, f"{key} was abandoned, is {status}, and has no case.")
