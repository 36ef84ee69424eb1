"""Keeping the first release's workers away from an operation that they would misjudge.

That release reads no format, and knows nothing of amendments, undos, children or tenants' accounts. It
does leave alone a handler that it lacks.
"""

from reconcile.core import registry
from reconcile.engine.batch import StageBatch
from reconcile.models import Stage


def put_up(batch: StageBatch, operation_id: int) -> None:
    for stage in batch.stages_of[operation_id].values():
        if (fenced := stage.handler + registry.FENCE) in registry.handlers:
            stage.handler = fenced
            Stage.objects.filter(id=stage.id).update(handler=fenced)
