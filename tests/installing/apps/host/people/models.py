import uuid

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.auth.models import PermissionsMixin
from django.db import models


class Person(AbstractBaseUser, PermissionsMixin):
    """As unlike Django's own as it may be: no `id`, `username`, `email`, `is_staff` or names."""

    uid = models.UUIDField(primary_key=True, default=uuid.uuid4)
    login = models.EmailField(unique=True)
    is_active = models.BooleanField(default=True)

    objects = BaseUserManager()

    USERNAME_FIELD = EMAIL_FIELD = "login"
