import asyncio
import sys
import time
from functools import wraps

try:
    from django.tasks import task
except ImportError:
    from django_tasks import task


class ShopError(Exception):
    pass


@task
def echo(*args, **kwargs):
    return [args, kwargs]


@task
async def echo_async(*args, **kwargs):
    return [args, kwargs]


@task
def sync_shop(shop, days=7):
    return [shop, days]


@task(queue_name="mail", priority=5)
def send_mail():
    pass


@task
def fail(how):
    if how == "exit":
        sys.exit(0)
    if how == "raise":
        raise ShopError("out of stock")
    return {"object": object(), "large": "x" * 300_000, "nan": float("nan"), "nul": "\0"}[how]


@task(takes_context=True)
def flaky(context, failures):
    if context.attempt <= failures:
        raise ShopError(f"attempt {context.attempt}")
    return [context.task_result.id, len(context.task_result.errors)]


@task
def hang():
    time.sleep(300)


_arrived = []


@task
async def meet(count):
    """Ends only once that many are running in this process."""
    _arrived.append(1)
    while len(_arrived) < count:
        await asyncio.sleep(0.01)


def _with_user(function):
    return wraps(function)(lambda *args, **kwargs: function("ann", *args, **kwargs))


@task
@_with_user
def decorated(user, order):
    return [user, order]


def odd_names(first, /, json, _private=0, *, model_config=None):
    return [first, json, _private, model_config]


odd_names_later = task(odd_names)


class Orders:
    @task
    def close():
        return "closed"
