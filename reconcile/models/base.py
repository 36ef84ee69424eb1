from django.db import models


class Table(models.Model):
    """Roles have their own permissions, so Django makes none. A subclass's `Meta` must extend this one."""

    class Meta:
        abstract = True
        default_permissions = ()
