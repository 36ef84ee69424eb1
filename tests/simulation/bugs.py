"""Stages with bugs, under `effects_through_call`. Its seeds are its own, and shift no other."""

from functools import update_wrapper

from reconcile import Rejected
from tests.simulation.stages import Sdk
from tests.simulation.work import Orders

FIRST_BUG = 2_000_000


class Bug(KeyError):
    """Planted, unlike any other exception that a history meets."""


class Bugs(Orders):
    """Any style of stage may fail before its requests, or after them, while its threads are still writing."""

    def _by_sdk(self, model):
        return self._with_bugs(super()._by_sdk, model)

    def _by_http(self, model):
        return self._with_bugs(super()._by_http, model)

    def _with_bugs(self, make, model):
        model.promises["effects_through_call"] = True
        provider, send, find = make(model)

        def buggy(call):
            trouble = self.world.fault({"bug before": 3, "bug after": 3, "own refusal": 1}, 0.5)
            if trouble == "bug before":
                raise Bug
            if trouble == "own refusal":
                return Rejected("It is over our own limit.")
            try:
                return send(call)
            finally:
                if trouble == "bug after":
                    self.world.visit.send.lost_its_answer = isinstance(send.__self__, Sdk)
                    raise Bug

        update_wrapper(buggy, send).__self__ = send.__self__
        return provider, buggy, find

    def check(self):
        for stage in self.world.stages:
            if stage.concern == "code_error":
                self.world.saw("error in our own code")
