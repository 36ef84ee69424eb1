"""The operations that a history runs."""

from contextlib import suppress

from django.db import connection

from reconcile import Absent, Done, Operation, Provider, SubjectInDoubt
from reconcile.providers.json_api import Fields, JsonApi
from tests.simulation.ledger import Round, Send
from tests.simulation.people import TEAM
from tests.simulation.provider import KINDS, ModelProvider
from tests.simulation.stages import Http, Sdk
from tests.simulation.wire import Wire

FIELDS = Fields(done="done", accepted="accepted", failed="failed", amount="amount")
GIVEN = {"amount": 100, "currency": "USD", "order": "o-1"}
SDK_SENDS = ["plain"] * 8 + ["two_writes", "leaves_a_thread"]
HTTP_SENDS = ["plain"] * 5 + ["two_writes", "catches_errors", "two_writes_and_catches_errors", "uses_threads"]
HTTP_LOOKUPS = ["find"] * 3 + ["find_in_report", "find_and_catch_errors"]


class Work:
    """What a history asks of its operations, where most have nothing to say."""

    def begin(self):
        """It has just been started."""

    def choices(self):
        """More that could happen next, each with its weight and name."""
        return []

    def marked(self, send):
        """A marker has been committed."""

    def is_waiting(self, stage):
        """Whether it waits for something other than the stages that its `after` names."""

    def was_lost_with_its_key(self, effect):
        """Whether a restore forgot an amendment's fresh key, which no lookup could then find."""

    def has_case_elsewhere(self, key):
        """Whether it may be half done with no case of its own."""

    def account_of(self, effect):
        """The account whose webhooks tell of it, if the tenant has its own."""

    def calm_down(self):
        """The faults have stopped."""

    def leaving(self, visit):
        """A request is leaving."""


class Orders(Work):
    """One to three stages in a row, on providers of any kind, some local. It is started or adopted.

    Where it has a subject, its user may ask for the same thing anew, under a second key.
    """

    def __init__(self, world):
        self.world, self.random = world, world.random
        self.local, self.adopted, self.references = set(), set(), {}
        self.keys = ["k"]
        self.may_ask_anew = self.random.random() < 0.3
        self.operation = Operation(
            "work",
            TEAM,
            subject="order" if self.may_ask_anew else "",
            expires_after=self.random.choice([None] * 7 + [120]),
        )
        shape = self.random.choice(["a"] * 10 + ["ab"] * 3 + ["aL", "La", "aLb"])
        for index, name in enumerate(shape):
            self._declare(name, list(shape[:index][-1:]))
        if self.random.random() < 0.12:
            self._half_done_elsewhere("k")

    def _declare(self, name, after, **options):
        if name == "L":
            self.operation.stage(self._write, name=name, after=after).lookup(self._read)
            self.local.add(name)
            return
        kind = self.random.choice([*KINDS, "looks_up"])
        model = self.world.providers[name] = ModelProvider(self.world, name, kind)
        provider, send, find = (self._by_http if self.random.random() < 0.5 else self._by_sdk)(model)
        model.moves_money = self.random.random() < 0.9
        model.replaceable = send.__name__ == "plain" and self.random.random() < 0.25
        style = f"{type(send.__self__).__name__} {send.__name__}"
        self.world.say(f"stage {name}: {style}, {find.__name__}, {model.moves_money=}, {model.replaceable=}")
        self.world.saw(kind)
        self.world.saw(style)
        money = {"amount": "amount", "currency": "currency"} if model.moves_money else {}
        stage = self.operation.stage(
            send, name=name, after=after, provider=provider, replaceable=model.replaceable, **money, **options
        )
        if model.looks_up:
            stage.lookup(find)

    def _by_sdk(self, model):
        sdk = Sdk(model)
        provider = Provider(model.name, **model.promises)
        return provider, getattr(sdk, self.random.choice(SDK_SENDS)), sdk.find

    def _by_http(self, model):
        wire, host = Wire(model), f"{model.name}.invalid"
        api = JsonApi(
            model.name,
            f"http://{host}",
            send="/things",
            lookup="/things?reference={reference}",
            items="data",
            next_page="next" if wire.paging == "next" else "",
            fields=FIELDS,
            transport=wire,
            **model.promises,
        )
        http, choose = Http(wire, api), self.random.choice
        return api, getattr(http, choose(HTTP_SENDS)), getattr(http, choose(HTTP_LOOKUPS))

    def _write(self, call):
        with connection.cursor() as cursor:
            cursor.execute("INSERT INTO local_effect VALUES (%s)", [repr((call.key, call.stage))])

    def _read(self, call):
        found = self.world.database.sql(
            "SELECT 1 FROM local_effect WHERE reference = ?", repr((call.key, call.stage))
        )
        return Done() if found else Absent()

    def _half_done_elsewhere(self, key):
        self.adopted.add(key)
        self.world.saw("adoption")
        for name, model in self.world.providers.items():
            if self.random.random() < 0.8:
                self.references[name] = f"old-{name}"
            if self.random.random() < 0.5:
                effect = model.had_before(Send((key, name), Round()), f"old-{name}", GIVEN["amount"])
                effect.unreferenced = name not in self.references

    def start(self, key):
        if key in self.adopted:
            self.operation.adopt(key, GIVEN, self.references)
        else:
            with suppress(SubjectInDoubt):
                self.operation.start(key, GIVEN)

    def ask_anew(self):
        if "anew" not in self.keys:
            self.keys.append("anew")
        is_new = "anew" not in self.world.records.started_at
        doubted = [
            stage
            for stage in self.world.stages
            if stage.state in ("unknown", "missing") and self.is_what_was_asked_for(stage.name)
        ]
        self.start("anew")
        if is_new and doubted and self.operation.records().filter(key="anew").exists():
            words = (
                f"the same thing was started anew while {doubted[0].name_in_ledger} was {doubted[0].state}."
            )
            self.world.judge.fail(7, words, "later work on the subject")

    def is_what_was_asked_for(self, name):
        """Beside a stage that moves money, one that does not is a notice of that payment alone."""
        models = self.world.providers
        return name in models and (
            models[name].moves_money or not any(model.moves_money for model in models.values())
        )

    def twin_of(self, key):
        """The key under which the same thing was asked for too."""
        return next((other for other in self.world.records.started_at if other != key), None)

    def check(self):
        """It keeps no books."""

    check_at_rest = check
