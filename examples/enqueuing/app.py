"""Work from application code. In one terminal:

    steadybeat up examples/enqueuing/jobs.py examples/enqueuing/jobs.yaml

And in another, from the same folder:

    python examples/enqueuing/app.py        # or with 10s, to be reminded sooner than in three days

In a Django project, make each call in the transaction that saves the invoice, the product or the tenant. Then both
are committed, or neither is.
"""

import sys

from jobs import Reindex, Remind, Report

import steadybeat


def invoice_sent(user, remind_after):
    return steadybeat.enqueue(Remind, {"user": user}, delay=remind_after, key=f"user:{user}")


def invoice_paid(user):
    steadybeat.cancel_enqueued(Remind, key=f"user:{user}")


def product_edited(shop):
    return steadybeat.enqueue(Reindex, {"shop": shop}, key=shop, debounce="2s")


def tenant_signed_up(tenant, timezone):
    return steadybeat.save_job(
        f"report:{tenant}",
        executor=Report,
        schedule="0 8 * * MON",
        timezone=timezone,
        settings={"tenant": tenant},
        locks={"warehouse": 2},  # However many tenants there are, two reports run at once.
    )


def tenant_left(tenant):
    steadybeat.delete_job(f"report:{tenant}")


def main(remind_after="3d"):
    reminders = {user: invoice_sent(user, remind_after) for user in (7, 8)}
    invoice_paid(8)
    for user, reminder in reminders.items():
        print(f"The reminder for user {user} is {reminder.status}")

    for tenant, timezone in {"acme": "Asia/Tokyo", "globex": "Europe/Berlin", "initech": "America/Chicago"}.items():
        print(f"The weekly report for {tenant} is {tenant_signed_up(tenant, timezone)}")
    tenant_left("initech")

    runs = {product_edited("acme") for _ in range(20)}
    print(f"20 edits made {len(runs)} run:", *(run.get(timeout=60) for run in runs))
    print("Now try: steadybeat jobs, and: steadybeat runs remind")


if __name__ == "__main__":
    main(*sys.argv[1:])
