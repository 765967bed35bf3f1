from django.conf import settings
from django.db import models


class ReportSet(models.QuerySet):
    def enabled(self):
        return self


class Report(models.Model):
    name = models.CharField(max_length=50)
    objects = ReportSet.as_manager()

    def __str__(self):
        return self.name


if hasattr(settings, "TENANT_MODEL"):
    from django_tenants.models import DomainMixin, TenantMixin

    class Tenant(TenantMixin):
        pass

    class Domain(DomainMixin):
        pass
