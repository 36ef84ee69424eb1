"""What a request's token may do and see. What is out of its reach is answered as if it did not exist."""

from typing import Any

from django.db.models import Prefetch, QuerySet
from django.http import HttpRequest
from ninja.security import HttpBearer

from reconcile import conf, throttle
from reconcile.api import tokens
from reconcile.api.problems import Kind, Problem
from reconcile.core import registry
from reconcile.db.base import M
from reconcile.models import OperationRecord, Stage
from reconcile.models.api import Token


class Bearer(HttpBearer):
    openapi_description = "A token from `reconcile token create`."

    def __init__(self, scope: str) -> None:
        super().__init__()
        self.scope = scope

    def authenticate(self, request: HttpRequest, token: str) -> Token | None:
        found = tokens.recognise(token.strip())
        if found and self.scope not in found.scopes:
            raise Problem(Kind.FORBIDDEN, f"This needs the scope {self.scope}, which {found} lacks.")
        return found


def token_of(request: Any) -> Token:
    return request.auth


def throttle_lists(request: HttpRequest) -> None:
    throttle.check("api-lists", f"token:{token_of(request).id}", conf.api().list_rate)


def records(token: Token) -> QuerySet[OperationRecord]:
    stages = Prefetch("stages", Stage.objects.order_by("position"))
    found = OperationRecord.objects.filter(token.reach("name", "tenant"))
    return found.exclude(name__in=registry.internal_names()).prefetch_related(stages)


def record(token: Token, operation_id: int) -> OperationRecord:
    return by_id(records(token), operation_id, "operation")


def by_id(reachable: QuerySet[M], id: int, what: str) -> M:
    found = reachable.filter(id=id).first()
    if found is None:
        raise Problem(Kind.NOT_FOUND, f"There is no {what} {id} within this token's reach.")
    return found


def stages(token: Token) -> QuerySet[Stage]:
    return Stage.objects.filter(token.reach("operation__name", "tenant")).select_related("operation")
