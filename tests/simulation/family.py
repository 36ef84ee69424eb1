"""Invariant 13: children start once, and their parent follows them."""

from tests.simulation.work import GIVEN

_CHILDREN = "SELECT key, status, id FROM reconcile_operation WHERE parent_id IS NOT NULL ORDER BY key"
_OPEN = ("pending", "unknown", "incomplete", "failed")


class Family:
    def __init__(self, world):
        self.world, self.sql, self.size = world, world.database.sql, 0

    @property
    def keys(self):
        return [f"k/{number}" for number in range(self.size)]

    def listed(self, call):
        return [{"key": key, "input": {**GIVEN, "address": 0}} for key in self.keys]

    def check(self):
        stage = next((each for each in self.world.stages if each.name == "P"), None)
        children, fail = self.sql(_CHILDREN), self.world.judge.fail
        if not children:
            if stage and stage.state in ("accepted", "done") and not self.world.records.rulings["k", "P"]:
                fail(13, f"the parent is {stage.state}, and has no children.")
            return
        self.world.saw("children")
        statuses = {status for _, status, _ in children}
        if [key for key, _, _ in children] != self.keys:
            fail(13, f"the children are {children}.")
        if stage.state == "done":
            self.world.saw("children done")
        if (stage.state == "done") != (statuses == {"done"}):
            fail(13, f"the parent's stage is {stage.state}, and its children are {sorted(statuses)}.")
        if stage.state == "accepted" and statuses.isdisjoint(_OPEN) and "unread" not in stage.known_extra:
            fail(13, f"the parent waits for children that are {sorted(statuses)}.")

    def check_at_rest(self):
        is_settled = self.sql("SELECT 1 FROM reconcile_operation WHERE key = 'k' AND settled_at IS NOT NULL")
        has_case = self.sql("SELECT 1 FROM reconcile_case WHERE closed_at IS NULL OR closed_by != ''")
        if self.size and not has_case:
            if not is_settled:
                self.world.judge.fail(13, "the parent is not settled, and nothing has a case.")
            (state,) = (stage.state for stage in self.world.stages if stage.name == "P")
            stands = any(stage.state == "done" and stage.provider for stage in self.world.stages)
            if state != "done" and stands and "k" not in self.world.work.undoing.abandoned:
                self.world.judge.fail(13, "the parent is half done, and nothing has a case.")
