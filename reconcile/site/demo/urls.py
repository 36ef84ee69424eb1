from django.urls import include, path

from reconcile.site import urls as site
from reconcile.site.demo import views

_own = [
    path("", views.tour, name="tour"),
    path("deliver/", views.deliver, name="deliver"),
    path("statement.csv", views.statement, name="statement"),
]

urlpatterns = [path("demo/", include((_own, "demo"))), *site.urlpatterns]

handler400, handler403 = site.handler400, site.handler403
handler404, handler500 = site.handler404, site.handler500
