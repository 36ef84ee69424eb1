from django.urls import path

from reconcile.statements import views

urlpatterns = [
    path("", views.index, name="statements"),
    path("<int:id>/", views.detail, name="statement"),
    path("<int:id>/mapping/", views.mapping, name="statement-mapping"),
    path("<int:id>/match/", views.match_again, name="statement-match"),
    path("<int:id>/apply/", views.apply, name="statement-apply"),
    path("<int:id>/delete/", views.delete, name="statement-delete"),
    path("<int:id>/report.csv", views.report, name="statement-report"),
]
