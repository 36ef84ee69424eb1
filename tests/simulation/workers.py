"""Real workers, with their threads taken away so that the history says when each call runs."""

from dataclasses import dataclass, field
from operator import attrgetter

from reconcile.engine import claims, results, unended_sends
from reconcile.engine.steps import ClaimedStep
from reconcile.worker.perform import perform
from reconcile.worker.runner import Runner
from tests.simulation.database import Cut
from tests.simulation.ledger import Send


@dataclass(eq=False)
class Visit:
    """One run of a stage's function or of its lookup."""

    id: str
    job: ClaimedStep
    send: Send | None
    killed: bool = False
    afterwards: list = field(default_factory=list)  # What its threads do once it has returned.

    call = property(attrgetter("job.call"))
    stage_id = property(attrgetter("job.stage_id"))
    deadline = property(attrgetter("job.deadline"))


class Worker:
    """`jobs` are claimed and have not run. A worker that is not chosen for a step is paused."""

    def __init__(self, world, name):
        self.world, self.name, self.visits = world, name, []
        self.restart()

    def restart(self):
        for visit in self.visits:
            visit.killed = True
            if visit.send:
                unended_sends.calls.discard((visit.stage_id, visit.call.attempt))
        self.jobs, self.results, self.visits = [], [], []

    def call(self):
        world = self.world
        job = self.jobs.pop(world.random.randrange(len(self.jobs)))
        call = job.call
        send = world.records.sends.get(((call.key, call.stage), call.attempt)) if job.step == "send" else None
        visit = Visit(f"call-{len(world.story)}", job, send)
        outer, world.visit = world.visit, visit
        self.visits.append(visit)
        result = perform(job)
        for action in visit.afterwards:
            action()
        world.visit = outer
        if not visit.killed:
            kinds = [outcome.kind for _, outcome in result.outcomes]
            world.say(f"  {job.step} of {call.key} {call.stage} #{call.attempt}: {kinds}")
            self.visits.remove(visit)
            self.results.append(result)


class BatchWorker(Worker):
    """What `reconcile worker` runs: each turn records results and marks the next sends in one commit."""

    def restart(self):
        super().restart()
        self.runner = Runner("interactive")
        self.runner._pool = self.runner._atomic_pool = self
        self.runner._async_pool.run = self.run

    def run(self, job):
        self.jobs.append(job)

    def turn(self):
        while self.results:
            self.runner._finished(self.results.pop())
        self.runner._collect()
        self.runner._schedule.poll_at = 0  # Its poll. No message ever wakes it.
        try:
            self.runner._start(self.runner._commit(stopping=False))
        except Cut as error:
            self.runner._recover(error)

    @property
    def has_news(self):
        return bool(self.results or self.runner._committer.unrecorded)


class InlineWorker(Worker):
    """What `run()` and the API do: one claim, and later one report, which may be lost or repeated."""

    def __init__(self, world, name):
        super().__init__(world, name)
        self.signs_as = world.random.choice(["", "", "another-machine:1"])

    def turn(self):
        world = self.world
        if self.results:
            fault = world.fault({"result lost": 1, "result repeated": 1}, 0.2)
            result = self.results[0]
            if fault != "result lost":
                results.report(result)
            if fault != "result repeated":
                self.results.remove(result)
        elif stages := [stage for stage in world.stages if stage.due_at or stage.leased_until]:
            job = claims.claim_stage(world.random.choice(stages).id, worker=self.signs_as)
            if isinstance(job, ClaimedStep):
                self.jobs.append(job)

    @property
    def has_news(self):
        return bool(self.results)
