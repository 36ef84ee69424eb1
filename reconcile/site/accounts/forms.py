from typing import Any

from axes.utils import reset
from django import forms
from django.contrib.auth.models import User
from django.contrib.auth.password_validation import validate_password
from django.db import transaction
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from operations.merchants import Merchant
from reconcile.access import audit_trail, permissions, roles
from reconcile.cases import wording
from reconcile.console.web.forms import EditForm, Names
from reconcile.errors import Refused
from reconcile.site.accounts import sessions
from reconcile.site.accounts.lockout import key_of


class UserForm(EditForm, forms.ModelForm):
    new_password = forms.CharField(
        label=_("New password"),
        required=False,
        strip=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text=_("At least 12 characters. Leave it empty to keep the present one, or for single sign-on."),
    )
    roles = forms.MultipleChoiceField(
        label=_("Roles"),
        required=False,
        choices=lambda: [(name, wording.label(name)) for name in roles.ROLES],
        widget=forms.CheckboxSelectMultiple,
    )
    every_tenant = forms.BooleanField(label=_("Sees every tenant"), required=False)
    tenants = Names(label=_("Only these tenants"), required=False, help_text=_("One on each line."))
    merchants = forms.ModelMultipleChoiceField(
        Merchant.objects.all(),
        label=_("Acts for these merchants"),
        required=False,
        help_text=_("They can use the merchant portal for these, with or without a role."),
    )
    active = forms.BooleanField(label=_("Can sign in"), required=False)

    class Meta:
        model = User
        fields = ["username", "email"]
        help_texts = {"username": "", "email": _("For alerts, and for single sign-on.")}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        user = self.instance
        tenants = permissions.tenants_of(user) if user.pk else None
        self.initial.update(
            active=user.is_active, every_tenant=tenants is None, tenants="\n".join(tenants or ())
        )
        if user.pk:
            self.initial.update(
                roles=list(roles.roles_of(user)), merchants=list(user.merchants.order_by("id"))
            )
            del self.fields["username"]  # The audit trail knows people by it.
        if not Merchant.objects.exists():
            del self.fields["merchants"]

    def _unique(self, field: str, message: Any) -> str:
        value = self.cleaned_data[field]
        others = User.objects.exclude(pk=self.instance.pk).filter(**{f"{field}__iexact": value})
        if value and field in self.changed_data and others.exists():
            raise forms.ValidationError(message)
        return value

    def clean_username(self) -> str:
        return self._unique("username", _("Another user has this name."))

    def clean_email(self) -> str:
        return self._unique("email", _("Another user has this address."))

    def clean_new_password(self) -> str:
        if password := self.cleaned_data["new_password"]:
            username = self.cleaned_data.get("username", self.instance.username)
            validate_password(password, User(username=username))
        return password

    def clean_tenants(self) -> list[str]:
        return self.cleaned_data["tenants"].splitlines()

    def clean(self) -> dict[str, Any]:
        if self.cleaned_data.get("every_tenant") and self.cleaned_data.get("tenants"):
            self.add_error("tenants", _("Leave this empty, or untick “Sees every tenant”."))
        return super().clean() or self.cleaned_data

    @transaction.atomic
    def save_as(self, by: Any) -> User:
        user, given, changed = self.instance, self.cleaned_data, set(self.changed_data)
        new = user.pk is None
        if given["new_password"] or new:
            user.set_password(given["new_password"] or None)
        user.save(update_fields=None if new else ["email", *(["password"] if given["new_password"] else [])])
        if "merchants" in changed:
            user.merchants.set(given["merchants"])
        if new or changed & {"email", "merchants"}:
            fields = sorted(changed & {"email", "merchants"})
            action = "create_user" if new else "change_user"
            audit_trail.record(by, action, target=user.username, fields=fields)
        if given["new_password"]:
            audit_trail.record(by, "set_password", target=user.username)
            reset(username=key_of(user.username))
        if changed & {"every_tenant", "tenants"}:
            roles.set_tenants(by, user, None if given["every_tenant"] else given["tenants"])
        if "roles" in changed:
            roles.set_roles(by, user, given["roles"])
        if "active" in changed:
            roles.set_active(by, user, given["active"])
            sessions.end_all(user)
        if user.pk == by.pk and roles.why_not_administer(user):
            raise Refused(gettext("You cannot take away your own right to administer users."))
        return user
