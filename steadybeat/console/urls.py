"""The whole console, for one `include` under any prefix."""

from django.urls import include, path

from steadybeat.console import health, metrics
from steadybeat.console.api import urls as api
from steadybeat.console.pages import (
    assets,
    backfill,
    editor,
    incidents,
    job,
    job_actions,
    jobs,
    login,
    muting,
    overview,
    platform,
    run,
    runs,
)
from steadybeat.console.ui import links

app_name = links.APP_NAME
urlpatterns = [
    path("", overview.overview, name="overview"),
    path("jobs/", jobs.jobs, name="jobs"),
    path("jobs/act/", job_actions.several, name="jobs-act"),
    path("jobs/new/", editor.edit, name="job-new"),
    path("jobs/new/preview/", editor.preview, name="job-new-preview"),
    path("jobs/<int:pk>/edit/", editor.edit, name="job-edit"),
    path("jobs/<int:pk>/edit/preview/", editor.preview, name="job-edit-preview"),
    path("jobs/<int:pk>/", job.summary, name="job"),
    path("jobs/<int:pk>/logs/", job.logs, name="job-logs"),
    path("jobs/<int:pk>/history/", job.past, name="job-history"),
    path("jobs/<int:pk>/alerts/", job.alerts, name="job-alerts"),
    path("jobs/<int:pk>/changes/", job.changes, name="job-changes"),
    path("jobs/<int:pk>/run/", job_actions.run, name="job-run"),
    path("jobs/<int:pk>/skip/", job_actions.skip, name="job-skip"),
    path("jobs/<int:pk>/delete/", job_actions.delete, name="job-delete"),
    path("jobs/<int:pk>/backfill/", backfill.backfill, name="job-backfill"),
    path("jobs/<int:pk>/mute/", muting.mute, name="job-mute"),
    path("jobs/<int:pk>/unmute/", muting.unmute, name="job-unmute"),
    path("runs/", runs.runs, name="runs"),
    path("runs/<uuid:run_id>/", run.run, name="run"),
    path("runs/<uuid:run_id>/log/", run.log_file, name="run-log-file"),
    path("runs/<uuid:run_id>/log/<int:after>/", run.log, name="run-log"),
    path("runs/<uuid:run_id>/cancel/", run.cancel, name="run-cancel"),
    path("runs/<uuid:run_id>/again/", run.again, name="run-again"),
    path("incidents/", incidents.incidents, name="incidents"),
    path("incidents/<uuid:incident_id>/", incidents.incident, name="incident"),
    path("incidents/<uuid:incident_id>/resolve/", incidents.resolve, name="incident-resolve"),
    path("alerts/", incidents.alerts, name="alerts"),
    path("alerts/mute/", muting.mute, name="mute"),
    path("alerts/unmute/", muting.unmute, name="unmute"),
    path("workers/", platform.workers, name="workers"),
    path("executors/", platform.executors, name="executors"),
    path("activity/", platform.activity, name="activity"),
    path("login/", login.login, name="login"),
    path("logout/", login.logout, name="logout"),
    path("logged-out/", login.logged_out, name="logged-out"),
    path("htmx.js", assets.htmx, name="htmx"),
    path("api/v1/", include(api.urlpatterns)),
    path("healthz", health.healthz, name="healthz"),
    path("readyz", health.readyz, name="readyz"),
    path("metrics", metrics.metrics, name="metrics"),
]
