"""One history: random steps with faults, the invariants after each, then calm until all is at rest."""

import hashlib
import random
from collections import Counter, namedtuple
from datetime import UTC, datetime, timedelta
from functools import partial

from reconcile.core.states import Source
from reconcile.db import clock
from reconcile.engine import evidence, results
from reconcile.providers.events import Event
from reconcile.restores import recovery
from reconcile.webhooks import matching, storing
from reconcile.worker import sweep, tasks
from tests.simulation.accounts import FIRST_ACCOUNT, Accounts
from tests.simulation.async_stages import FIRST_ASYNC, AsyncOrders
from tests.simulation.bugs import FIRST_BUG, Bugs
from tests.simulation.database import FAULTS, Killed
from tests.simulation.flows import FIRST_FLOW, Flows
from tests.simulation.judge import Judge, Violation
from tests.simulation.people import People
from tests.simulation.records import Records
from tests.simulation.refunds import Refunds
from tests.simulation.withdrawals import Withdrawals
from tests.simulation.work import Orders
from tests.simulation.workers import BatchWorker, InlineWorker

EPOCH = datetime(2030, 1, 1, tzinfo=UTC)
WORK_FROM_SEED = [
    (FIRST_ASYNC, AsyncOrders),
    (FIRST_ACCOUNT, Accounts),
    (FIRST_BUG, Bugs),
    (FIRST_FLOW, Flows),
]
STEPS = (4, 7, 10, 14, 24)
CALM_TURNS = 200
UNBROKEN = (
    "restore",
    "backup",
    "overtaken",
    "work goes on",
    "hurried repair",
    "hurried amend",
    "hurried abandon",
    "news",
)

_COLUMNS = (
    "id operation_id name after provider state concern step due_at leased_until review_at known known_extra"
)
Row = namedtuple("Row", f"{_COLUMNS} name_in_ledger")
_STAGES = (
    f"SELECT s.{', s.'.join(_COLUMNS.split())}, o.key "
    "FROM reconcile_stage s JOIN reconcile_operation o ON o.id = s.operation_id"
)

_UNREAD = "SELECT 1 FROM reconcile_webhookevent WHERE status = 'pending'"


class Clock:
    def __init__(self, world):
        self.world, self.now = world, EPOCH.timestamp()

    def time(self):
        return self.now

    def sleep(self, seconds):
        """Requests that are on their way land as their time comes."""
        end = self.now + seconds
        flying = [(each, model) for model in self.world.providers.values() for each in model.in_flight]
        for request, model in sorted(flying, key=lambda pair: pair[0].lands_at):
            if request.lands_at <= end:
                self.now = max(self.now, request.lands_at)
                model.in_flight.remove(request)
                model.land(request)
        self.now = end


class History:
    def __init__(self, seed, database, users, invariants):
        self.seed, self.random, self.database = seed, random.Random(seed), database
        self.story, self.seen, self.failure, self.calm = [], Counter(), "", False
        self.kind = "other"  # Of the failure.
        self.providers, self.stages, self._stalled, self._backup = {}, [], [], None
        self.visit = None  # The call that is running.
        self.delivered = []  # The words that webhooks have brought.
        self.clock = clock.override = Clock(self)
        results.jitter.seed(seed)
        self.records, self.withdrawals = Records(self), Withdrawals(self)
        self.judge, self.people = Judge(self, invariants), People(self, users)
        work = next((kind for first, kind in WORK_FROM_SEED if seed >= first), None)
        self.work = (work or (Refunds if self.random.random() < 0.1 else Orders))(self)
        kinds = self.random.choice(
            [[BatchWorker], [InlineWorker], [BatchWorker] * 2, [BatchWorker, InlineWorker]]
        )
        self.workers = [kind(self, f"{kind.__name__} {number}") for number, kind in enumerate(kinds)]
        self.restores, self.length = self.random.random() < 0.12, self.random.choice(STEPS)

    def say(self, words):
        self.story.append(f"{self.clock.now - EPOCH.timestamp():9.2f} {words}")

    def saw(self, what):
        self.seen[what] += 1

    def bias(self, trouble):
        """Each history leaves some kinds of trouble out and has much of others, to reach rare corners."""
        return (0.02, 1, 1, 4)[hashlib.md5(f"{self.seed} {trouble}".encode()).digest()[0] % 4]

    def fault(self, weights, chance):
        if self.calm or self.random.random() >= chance:
            return ""
        (fault,) = self.random.choices(
            list(weights), [weight * self.bias(each) for each, weight in weights.items()]
        )
        self.saw(fault)
        return fault

    def run(self):
        if self.restores and self.random.random() < 0.3:
            self._do("backup", self._take_backup)
        while not self.stages:
            self._do("start", self._start, faults=True)
        self.work.begin()
        for _ in range(self.length):
            self._step()
            if self.withdrawals.is_due():
                self._do("evidence is withdrawn", self.withdrawals.withdraw)
            finished = all(stage.state in ("done", "cancelled") for stage in self.stages)
            if finished and not self._backup and self.random.random() < 0.3:
                break
        self._settle()
        self.work.check_at_rest()
        self.withdrawals.check_histories()
        self.judge.check()

    def _step(self):
        choices = self._choices()
        ((_, name, action, worker),) = self.random.choices(choices, [choice[0] for choice in choices])
        self._take(name, action, worker)

    def _take(self, name, action, worker=None):
        # A call to a provider makes no commit, and other steps may run while it stalls.
        calls_out = worker and action == worker.call and any(job.definition.provider for job in worker.jobs)
        self._do(name, action, worker, faults=not calls_out and name not in UNBROKEN)

    def _choices(self):
        """What could happen next: its weight, its name, the action, and the process that takes it."""
        people, models, wait = self.people, self.providers.values(), self._next_due()
        troubled = any(stage.state in ("unknown", "missing", "failed") for stage in self.stages)
        needed = any(stage.concern for stage in self.stages)
        choices = [
            (0.5 if wait is None or wait <= 0 else 5, "time passes", self._pass_time),
            (
                0.2 + 2 * (len(self.work.keys) > len({each.operation_id for each in self.stages})),
                "start",
                self._start,
            ),
            (1.2 * any(model.words for model in models), "webhook", self._webhook),
            (0.8 * any(model.movable() for model in models), "provider moves", self._provider_moves),
            (1.5 * any(model.words for model in models), "news", self._news),
            (2 * self._has_unread(), "webhooks are read", matching.match_events),
            (0.15, "key is lost", self._lose_key),
            (2 * (troubled and self.work.may_ask_anew), "ask anew", self._ask_anew),
            (5 * (wait is not None and not needed), "work goes on", self._work_goes_on),
            (5 * needed, "hurried repair", self._repair),
            (0.4 if people.seen else 0.03, "sweep", self._sweep),
            (troubled * (4 if needed and not people.waiting else 0.3), "propose", people.propose),
            (4 * bool(people.waiting), "approve", people.approve),
            ((2 if self._granted() else 0.2) * bool(people.seen), "withdraw", people.withdraw),
            (0.2, "look up now", people.look_up),
            (0.12, "cancel", people.cancel),
            (0.2 * needed, "close cases", people.close),
            (3 * (self.restores and not self._backup), "backup", self._take_backup),
            (1.2 * bool(self._backup and not self._stalled), "restore", self._restore),
            *self.work.choices(),
        ]
        always = ("time passes", "propose", "approve", "work goes on", "hurried repair")
        choices = [
            (weight * (1 if name in always else self.bias(name)), name, act, None)
            for weight, name, act in choices
        ]
        for worker in self.workers:
            busy = worker.has_news or (wait is not None and wait <= 0)
            choices.append((8 * busy, f"{worker.name} takes a turn", worker.turn, worker))
            if worker.jobs:
                choices.append((10, f"{worker.name} calls", worker.call, worker))
            if worker.jobs and len(self.workers) > 1:
                choices.append((self.bias("overtaken"), "overtaken", partial(self._overtake, worker), None))
            if worker.jobs or worker.results or worker.visits:
                choices.append((0.5 * self.bias("kill"), f"{worker.name} is killed", worker.restart, None))
                choices.append(
                    (
                        self.bias("pause past the lease"),
                        "pause past the lease",
                        lambda: self.clock.sleep(self.random.choice([16, 50])),
                        None,
                    )
                )
        return choices

    def _overtake(self, sleeper):
        """One worker sleeps on its claims past the lease, while the other takes the work over."""
        (other,) = (each for each in self.workers if each is not sleeper)
        self.clock.sleep(16)
        for _ in range(4):
            self._do(f"{other.name} takes a turn", other.turn, other)
            if other.jobs:
                self._do(f"{other.name} calls", other.call, other)

    def _work_goes_on(self, turns=8, between=None):
        """One worker is left to it, until there is nothing to do or a person is needed."""
        worker = self.random.choice(self.workers)
        for _ in range(turns):
            wait = self._next_due(patrols=False)
            if worker.jobs:
                self._take(f"{worker.name} calls", worker.call, worker)
            elif worker.has_news or wait is not None:
                self.clock.sleep(0 if worker.has_news else min(max(wait, 0), 400))
                self._take(f"{worker.name} takes a turn", worker.turn, worker)
            else:
                return
            if between:
                between()

    def _repair(self):
        """People propose and approve at once, and something happens at the worst moment."""
        is_forgotten = (self.restores or self._backup) and not self._stalled and self.random.random() < 0.6
        if self.random.random() < (0.6 if is_forgotten else 0.25):
            outcome = self.random.choice(["", "failed", "failed"]) if is_forgotten else ""
            self._take("propose", partial(self.people.propose, redo=0, outcome=outcome))
            self._take("approve", self.people.approve)
        if is_forgotten:
            self._take("backup", self._take_backup)
        self._interrupt()
        self._take("propose", partial(self.people.propose, redo=1))
        self._interrupt()
        self._take("approve", self.people.approve)
        self._interrupt()
        if self._granted():
            self._work_goes_on(5, self._interrupt)
        if is_forgotten and self._backup:
            self._take("restore", self._restore)
            self._take("propose", partial(self.people.propose, redo=1))

    def go_calmly(self, is_far_enough):
        """No fault strikes until then, so that the history's steps are spent on what comes after."""
        self.calm = True
        for _ in range(16):
            if not is_far_enough():
                self._work_goes_on(1)
                for model in self.providers.values():
                    model.finish()
        self.calm = False

    def hurry(self, name, propose):
        """Like `_repair`, for another kind of proposal."""
        for step, action in ((name, propose), ("approve", self.people.approve)):
            self._take(step, action)
            self._interrupt()
        self.go_on(6)

    def go_on(self, turns):
        self._work_goes_on(turns, self._interrupt)

    def _interrupt(self):
        events = {
            "news": self._news,
            "ask anew": self._ask_anew,
            "delay": lambda: self.clock.sleep(self.random.choice([20, 45, 130])),
        }
        weights = {"news": 2, "ask anew": 3 * self.work.may_ask_anew, "delay": 1}
        if event := self.fault(weights, 0.17):
            self._take(event, events[event])

    def _granted(self):
        return {
            row[0]
            for row in self.database.sql("SELECT stage_id FROM reconcile_item WHERE status = 'granted'")
        }

    def _has_unread(self):
        return bool(self.delivered and self.database.sql(_UNREAD))

    def _do(self, name, action, worker=None, faults=False):
        self.clock.sleep(0.01)
        self.say(name)
        self.saw(name.split(" ", 2)[-1] if "Worker" in name else name)
        if faults and self.random.random() < 0.15:
            with self.database.failing(self.random.choice(FAULTS), self.random.choice([1, 1, 1, 2])):
                action()
            if struck := self.database.struck:
                self.say(f"  {struck} its commit")
                self.saw(f"{struck} a commit")
                if worker and struck.startswith("killed"):
                    worker.restart()
        else:
            action()
        self._look()

    def _look(self):
        stages = [Row(*row[:-1], (row[-1], row[2])) for row in self.database.sql(_STAGES)]
        for stage in stages:
            if stage not in self.stages:
                self.say(f"  -> {stage.name_in_ledger}: {stage.state} [{stage.concern}] [{stage.step}]")
                self.saw(f"state {stage.state}")
        self.stages = stages
        self.records.catch_up()
        self.judge.check()

    def _next_due(self, patrols=True):
        """Patrols are the lookups and reviews that go on for as long as a stage has a case."""
        granted, waits = () if patrols else self._granted(), []
        for stage in self.stages:
            has_children = stage.state == "accepted" and '"children": "open"' in stage.known_extra
            patrolled = not patrols and (stage.concern or has_children) and stage.id not in granted
            # An approved redo may wait for an earlier stage until its approval expires, which is no patrol.
            polled = patrolled or (self.calm and stage.id in granted and self._is_blocked(stage))
            # A hook that keeps failing is tried for ever, and has a case meanwhile.
            hook_may_pass = stage.concern == "hook_failed" and self.seen["hook failed"] <= 3
            for moment, is_patrol in (
                (stage.leased_until, False),
                (stage.due_at, polled and stage.step == "lookup"),
                (stage.review_at, patrolled and not hook_may_pass),
            ):
                wait = moment and moment.replace(tzinfo=UTC).timestamp() - self.clock.now
                if moment and not (is_patrol and wait > 0):
                    waits.append(wait)
        return min(waits, default=None)

    def _is_blocked(self, stage):
        return self.work.is_waiting(stage) or any(
            earlier.state != "done"
            for earlier in self.stages
            if earlier.operation_id == stage.operation_id and earlier.name in stage.after.split()
        )

    def _start(self):
        self.work.start(self.random.choice(self.work.keys))

    def _pass_time(self):
        wait = min(max(self._next_due() or 0, 0), 400)
        edges = [edge - self.clock.now for model in self.providers.values() for edge in model.key_ends()]
        if (near := [each for each in edges if 12 < each < 200]) and self.random.random() < 0.3:
            wait = self.random.choice(near) - 12  # Just inside a key's window.
        self.clock.sleep(
            wait + self.random.choice([0, 0, 0, 0, 3, 45, 160] + [90_000] * (self.random.random() < 0.1))
        )

    def _sweep(self):
        sweep.expire_due()
        tasks.run()

    def _webhook(self, word=None):
        """Any word that the provider has given, however old, and whether or not it has come before."""
        word = word or self.random.choice([word for model in self.providers.values() for word in model.words])
        effect, outcome = word.effect, word.outcome(word.id)
        provider = self.providers[effect.stage[1]].name
        self.records.tell(word.id, word)
        if self.random.random() < 0.75:
            self.say(f"  {word.id} ({word.status}) is stored")
            self.delivered.append(word)
            storing.store(
                provider, [Event(word.id, "changed", outcome, effect.reference)], self.work.account_of(effect)
            )
            return
        self.say(f"  {word.id} ({word.status}) is in a statement")
        for stage_id, reference in evidence.find_stages(provider, effect.reference, effect.id):
            evidence.take(evidence.Report(stage_id, outcome, Source.STATEMENT, reference=reference))

    def _provider_moves(self):
        if movable := [(model, effect) for model in self.providers.values() for effect in model.movable()]:
            model, effect = self.random.choice(movable)
            model.move(effect)

    def _news(self):
        """The provider's present word on an effect, which may be new, comes at once."""
        models = [model for model in self.providers.values() if model.words]
        if not models:
            return
        model = self.random.choice(models)
        effect = self.random.choice(model.words).effect
        unheard = effect.words[-1].read_at > self.clock.now
        if effect in model.movable() and self.random.random() < (0.2 if unheard else 0.9):
            model.move(effect)
        self._take("webhook", partial(self._webhook, effect.words[-1]))
        if self.random.random() < 0.5:
            self._take("webhooks are read", matching.match_events)

    def _lose_key(self):
        model = self.random.choice(list(self.providers.values()))
        model.key_is_back_at = self.clock.now + self.random.choice([10, 100])

    def _ask_anew(self):
        if any(stage.state in ("unknown", "missing", "failed") for stage in self.stages):
            self.work.ask_anew()

    def stall(self, visit):
        """A function stops in the middle of a request, where no check of ours is, and the world goes on."""
        if len(self._stalled) > 1:
            return
        self._stalled.append(visit)
        self.clock.sleep(self.random.choice([3, 16, 16, 50]))
        if self.random.random() < 0.6:
            self._take("work goes on", self._work_goes_on)
            self._take("hurried repair", self._repair)
        for _ in range(self.random.choice([0, 2, 4])):
            self._step()
        self._stalled.pop()
        if visit.killed:
            raise Killed
        self.clock.sleep(0.01)
        self.say("the stalled call goes on")

    def _take_backup(self):
        self._backup, self.restores = (self.database.backup(), self.records.backup(), clock.now()), False

    def _restore(self):
        """By the manual: stop the workers, restore, declare, confirm. Then the host repeats its starts."""
        (copy, records, taken_at), self._backup = self._backup, None
        for worker in self.workers:
            worker.restart()
        self.clock.sleep(10)
        self.database.restore(copy)
        self.records.restore(records)
        self.people.waiting.clear()
        self.people.seen.clear()
        recovery.declare("operator")
        recovery.confirm_restore("operator", taken_at, timedelta(days=30))
        for key in self.work.keys:
            self.work.start(key)

    def _settle(self):
        self.calm = True
        self.say("faults stop")
        self.withdrawals.resume()
        self.work.calm_down()
        if not any(isinstance(worker, BatchWorker) for worker in self.workers):
            self.workers.append(BatchWorker(self, "BatchWorker 2"))
        idle = 0
        for _ in range(CALM_TURNS):
            wait = self._next_due(patrols=False)
            if busy := next((worker for worker in self.workers if worker.jobs or worker.has_news), None):
                self._do(f"{busy.name} goes on", busy.call if busy.jobs else busy.turn)
                idle = 0
            elif self._has_unread():
                self._do("webhooks are read", matching.match_events)
            elif wait is not None:
                self.clock.sleep(
                    max(wait, 0) + (2**idle if idle else 0)
                )  # A breaker or a Retry-After holds it.
                worker = next(each for each in self.workers if isinstance(each, BatchWorker))
                self._do(f"{worker.name} goes on", worker.turn)
                idle = min(idle + 1, 8) if wait <= 0 else 0
            elif any(model.in_flight for model in self.providers.values()):
                self._do("requests land", lambda: self.clock.sleep(1000))
            else:
                return
        raise Violation(f"It is not at rest {CALM_TURNS} turns after the faults stopped.")
