"""Merchants, who are the tenants, and the people who act for them."""

from typing import Any

from django.conf import settings
from django.db import models


class Merchant(models.Model):
    slug = models.SlugField(unique=True)  # The tenant.
    name = models.CharField(max_length=200)
    members: Any = models.ManyToManyField(settings.AUTH_USER_MODEL, related_name="merchants")
    orders_version = models.PositiveBigIntegerField(default=0)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name
