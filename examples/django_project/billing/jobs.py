"""Steadybeat finds a `jobs.py` in any installed app. A project needs none to move over."""

from billing.models import Invoice
from steadybeat import Executor, Scheduler


class CountInvoices(Executor):
    type = "count-invoices"

    def do_execute(self, run):
        return {"invoices": Invoice.objects.count()}


class Billing(Scheduler):
    name = "billing"

    def configure(self):
        self.task("count").call(CountInvoices).daily_at("23:00")
