"""The line that protects a function with Reconcile."""

from reconcile.review.code.values import Frame

_NOT_ITS_SUBJECT = {"self", "cls", "request", "context", "task"}


def protect(frame: Frame) -> str:
    scope = frame.scope
    names = (
        [each for each in scope.parameters if each not in _NOT_ITS_SUBJECT]
        if scope.kind == "function"
        else []
    )
    ids = [each for each in names if each in ("id", "pk") or each.endswith(("_id", "_pk"))] or names[:1]
    key = "-".join([scope.short_name.strip("_<>"), *(f"{{{each}}}" for each in ids or ["the_records_id"])])
    return f'put @at_most_once(key="{key}", provider=...) directly above def {scope.short_name}'
