from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.auth.models import PermissionsMixin
from django.db import models


class EmployeeManager(BaseUserManager):
    def create_superuser(self, email, password):
        employee = self.model(email=self.normalize_email(email), is_staff=True, is_superuser=True)
        employee.set_password(password)
        employee.save()
        return employee


class Employee(AbstractBaseUser, PermissionsMixin):
    """A user without a user name."""

    email = models.EmailField(unique=True)
    is_staff = models.BooleanField(default=False)

    USERNAME_FIELD = "email"
    objects = EmployeeManager()


class Invoice(models.Model):
    """One for each execution, so that a task that ran twice shows."""

    kind = models.CharField(max_length=50)
    task_id = models.CharField(max_length=36)
    created_at = models.DateTimeField(auto_now_add=True)
