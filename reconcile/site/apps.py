from importlib import import_module

from django.apps import AppConfig
from django.core.exceptions import ImproperlyConfigured

from reconcile.core import redaction
from reconcile.site.conf import settings


class SiteConfig(AppConfig):
    name = "reconcile.site"
    label = "reconcile_site"

    def ready(self) -> None:
        redaction.protect(getattr(settings, "OIDC_RP_CLIENT_SECRET", ""))
        for module in settings.SITE_STAGES:
            if module.startswith(".") or module.endswith(".py") or "/" in module:
                raise ImproperlyConfigured(
                    f"RECONCILE_STAGES takes modules, such as shop.stages, and not the file {module!r}."
                )
            try:
                import_module(module)
            except ModuleNotFoundError as error:
                raise ImproperlyConfigured(f"RECONCILE_STAGES names {module!r}: {error}.") from None
