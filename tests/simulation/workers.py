"""Real workers, with their threads taken away so that the history says when each call runs."""

from reconcile.engine import claims, results
from reconcile.engine.jobs import Job
from reconcile.engine.perform import perform
from reconcile.engine.runner import Runner
from tests.simulation.database import Cut


class Worker:
    """`jobs` are claimed and have not run. A worker that is not chosen for a step is paused."""

    def __init__(self, world, name):
        self.world, self.name = world, name
        self.restart()

    def restart(self):
        self.jobs, self.results = [], []

    def call(self):
        job = self.jobs.pop(self.world.random.randrange(len(self.jobs)))
        kept = self.results  # Not those of a process that has replaced this one meanwhile.
        result = perform(job)
        self.world.say(f"  {job.step} of {job.call.stage}: {[each.kind for _, each in result.outcomes]}")
        kept.append(result)


class BatchWorker(Worker):
    """What `reconcile worker` runs: each turn records results and marks the next sends in one commit."""

    def restart(self):
        super().restart()
        self.runner = Runner("interactive")
        self.runner._external = self.runner._local = self

    def run(self, job):
        self.jobs.append(job)

    def turn(self):
        while self.results:
            self.runner._finished(self.results.pop())
        self.runner._collect()
        self.runner._survey_at = 0  # Its poll. No message ever wakes it.
        try:
            self.runner._step(stopping=False)
        except Cut as error:
            self.runner._recover(error)

    @property
    def has_news(self):
        return bool(self.results or self.runner._unrecorded)


class InlineWorker(Worker):
    """What `run()` and the API do: one claim, and later one report, which may be lost or repeated."""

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
            job = claims.claim_stage(world.random.choice(stages).id)
            if isinstance(job, Job):
                self.jobs.append(job)

    @property
    def has_news(self):
        return bool(self.results)
