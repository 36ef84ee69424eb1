"""Histories in which the tenant has its own account at each provider, and changes it, or loses it."""

from reconcile import Account, Done
from reconcile.core import registry
from reconcile.engine.capacity import pauses
from reconcile.providers.events import Event
from reconcile.webhooks import storing
from tests.simulation.work import Orders

FIRST_ACCOUNT = 3_000_000
_HELD_FOR_EVER = """SELECT s.name FROM reconcile_stage s
LEFT JOIN reconcile_accountgate g ON g.provider = s.provider AND g.account = s.account
WHERE s.lane = 'held' AND g.interactive_at IS NULL"""


class Accounts(Orders):
    """Invariants 14 and 15: a stage stays with the account that it reached, and held work is asked about."""

    def __init__(self, world):
        self.ids, self.lists_earlier, self.fails_until = ["account-0"], False, 0
        self.paused, self._sent_to, self.has_backup = set(), {}, False
        super().__init__(world)
        for name, model in world.providers.items():
            model.read = self._checked(model.read)
            registry.providers[name].accounts = self._accounts
        self.operation._register()

    def _accounts(self, tenant):
        world = self.world
        if not world.calm and world.stages and world.clock.now < self.fails_until:
            world.saw("no account")
            return self.random.choice([lambda: None, lambda: 1 / 0])()
        present, *earlier = (Account(name) for name in reversed(self.ids))
        return [present, *earlier] if self.lists_earlier or world.calm else present

    def choices(self):
        # What a restore has forgotten is looked up in the present account, which is a stated limit.
        self.has_backup |= bool(self.world.restores or self.world._backup)
        return [
            (1.5 * (not self.has_backup), "account changes", self._change),
            (0.7 * (len(self.ids) > 1), "earlier accounts are listed", self._list_earlier),
            (1, "accounts function fails", self._fail),
            (0.5, "account is paused or resumed", self._switch),
            (1, "another account's webhook", self._other_webhook),
        ]

    def _change(self):
        self.ids.append(f"account-{len(self.ids)}")
        self.lists_earlier = False

    def _list_earlier(self):
        self.lists_earlier = True

    def _fail(self):
        self.fails_until = self.world.clock.now + self.random.choice([5, 100])

    def _switch(self):
        key = f"{self.random.choice(list(self.world.providers))}/{self.ids[-1]}"
        self.paused.add(key)
        (pauses.resume if pauses.is_paused("account", key) else pauses.pause)("account", key)

    def calm_down(self):
        for key in sorted(self.paused):
            pauses.resume("account", key)

    def _other_webhook(self):
        """It is signed by another account, and claims that one of our stages is done."""
        rows = self.world.database.sql("SELECT provider, reference FROM reconcile_stage WHERE provider <> ''")
        if rows:
            provider, reference = self.random.choice(rows)
            event = Event(f"other-{len(self.world.story)}", "changed", Done(provider_ref="other"), reference)
            storing.store(provider, [event], Account("other"))

    def check(self):
        for (name,) in self.world.database.sql(_HELD_FOR_EVER):
            self.world.judge.fail(15, f"{name} is held, and its account has no time to release it.")

    def account_of(self, effect):
        return Account(self._sent_to.get(effect.send, self.ids[0]))  # Adopted work has the first.

    def leaving(self, visit):
        self._check(visit)
        self._sent_to[visit.send] = visit.job.account.id

    def _checked(self, read):
        def checked(visit, reference):
            self._check(visit)
            return read(visit, reference)

        return checked

    def _check(self, visit):
        stage, account = (visit.call.key, visit.call.stage), visit.job.account.id
        if account != self.ids[0]:
            self.world.saw("call to a later account")
        model = self.world.providers[visit.call.stage]
        for made in (*model.effects, *model.in_flight):
            if made.send.stage == stage and (reached := self.account_of(made).id) != account:
                self.world.judge.fail(14, f"{stage} reached {reached}, and then called {account}.")
