from django.urls import path

from reconcile.console.views import statements

urlpatterns = [
    path("", statements.index, name="statements"),
    path("<int:id>/", statements.detail, name="statement"),
    path("<int:id>/mapping/", statements.mapping, name="statement-mapping"),
    path("<int:id>/match/", statements.match_again, name="statement-match"),
    path("<int:id>/apply/", statements.apply, name="statement-apply"),
    path("<int:id>/delete/", statements.delete, name="statement-delete"),
    path("<int:id>/report.csv", statements.report, name="statement-report"),
]
