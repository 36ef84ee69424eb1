import secrets
import sys
from argparse import ArgumentParser, Namespace

from django.contrib.auth import get_user_model
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.core.management.base import CommandError, OutputWrapper
from django.db import transaction

from reconcile.access import audit_trail, roles

ROLES = ("administrator", "on-call")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", default="admin", help="default: %(default)s")
    parser.add_argument("--email", default="", help="for alerts and single sign-on")
    parser.add_argument(
        "--password-stdin", action="store_true", help="read the password, in place of printing a random one"
    )


def run(options: Namespace, out: OutputWrapper) -> None:
    model = get_user_model()
    user = model(**{model.get_email_field_name(): options.email, model.USERNAME_FIELD: options.name})
    password = sys.stdin.readline().rstrip("\r\n") if options.password_stdin else secrets.token_urlsafe(15)
    if not password:
        raise CommandError("Standard input gave no password.")
    user.set_password(password)
    with transaction.atomic():
        if roles.people("administer"):
            raise CommandError(
                "There is an administrator already. To reset their password, use changepassword."
            )
        try:
            user.full_clean()
            validate_password(password, user)
        except ValidationError as error:
            raise CommandError(" ".join(error.messages)) from None
        user.save()
        roles.give(user, *ROLES)
        audit_trail.record("command line", "create_user", target=user.get_username())
    out.write(f"Created {user.get_username()}, with the roles {' and '.join(ROLES)}.")
    if not options.password_stdin:
        out.write(f"Password: {password}")
