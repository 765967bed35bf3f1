"""Its Celery app and tasks, written with no thought of Steadybeat. They write down what they get and do."""

import os
import time

from celery import Celery, Task, chain, chord, group, signals, states
from celery.exceptions import Ignore, Reject
from celery.result import EagerResult
from celery_once import QueueOnce
from kombu import Exchange, Queue
from kombu.common import Broadcast

from tests.hosts.parity import cases
from tests.support.executors import witness

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.hosts.parity.settings"
PREFIX = os.environ["QUEUE_PREFIX"]
CLAIMABLE = ("steadybeat_", "redelivered", "x-")
"""Headers of Steadybeat's and of the broker's."""
IS_QUORUM = os.environ["BROKER_URL"].startswith("amqp")


def queue(name, exchange, key):
    arguments = {"x-queue-type": "quorum"} if IS_QUORUM else None
    return Queue(f"{PREFIX}-{name}", Exchange(f"{PREFIX}-{exchange}", "topic"), key, queue_arguments=arguments)


app = Celery("shop", broker=os.environ["BROKER_URL"], backend=os.environ["REDIS_URL"])
app.conf.update(
    timezone="Asia/Tokyo",
    accept_content=["json", "pickle"],
    task_queues=[
        queue("main", "work", f"{PREFIX}.main"),
        queue("other", "work", f"{PREFIX}.other"),
        queue("eu", "news", "*.eu"),
        queue("all", "news", "news.#"),
        Broadcast(f"{PREFIX}-everyone"),
    ],
    task_default_queue=f"{PREFIX}-main",
    task_routes={"routed": {"queue": f"{PREFIX}-other", "priority": 3}},
    task_annotations={"annotated": {"time_limit": 300, "soft_time_limit": 200}},
    task_send_sent_event=True,
    result_extended=True,
    broker_transport_options={"confirm_publish": True},
    beat_schedule={name: case.as_entry(name, PREFIX) for name, case in cases.entries().items()},
    ONCE={"backend": "celery_once.backends.Redis", "settings": {"url": os.environ["REDIS_URL"]}},
)


@signals.task_received.connect
def _note_message(request, **_):
    message = request.message
    properties = {key: message.properties.get(key) for key in ("priority", "delivery_mode", "expiration", "app_id")}
    route = [message.delivery_info.get(key) for key in ("exchange", "routing_key")]
    headers = sorted(pair for pair in message.headers.items() if not pair[0].startswith(CLAIMABLE))
    facts = {"headers": headers, "body": message.decode(), "type": message.content_type}
    witness("message", root=request.root_id, facts=repr(facts | {"properties": properties, "route": route}))


@signals.task_postrun.connect
def _note_end(task, args, kwargs, state, retval, **_):
    if not task.request.is_eager:
        facts = {"task": task.name, "call": [args, kwargs], "retries": task.request.retries, "end": [state, retval]}
        if not IS_QUORUM:  # A quorum queue marks what was on its way when a full worker stopped consuming.
            facts["redelivered"] = bool(task.request.delivery_info["redelivered"])
        witness("end", root=task.request.root_id, facts=repr(facts))


@signals.worker_ready.connect
def _note_ready(**_):
    witness("ready")


def echo(*args, **kwargs):
    return [args, kwargs]


app.task(name="echo")(echo)
app.task(name="routed")(echo)
app.task(name="annotated")(echo)
app.task(name="private", ignore_result=True)(echo)
app.task(name="pickled", serializer="pickle", compression="zlib")(echo)
app.task(name="own options", queue=f"{PREFIX}-other", priority=6, expires=7200, acks_late=True)(echo)
app.task(name="once", base=QueueOnce, once={"graceful": True})(echo)
app.task(name="strictly once", base=QueueOnce)(echo)


@signals.import_modules.connect
def _await_the_worker(**_):
    # Connected after the apps are loaded, so this comes after Steadybeat's own receiver.
    signals.worker_init.connect(lambda **_: app.task(name="registered late", shared=False)(echo), weak=False)


class Tenanted(Task):
    def apply_async(self, args=None, kwargs=None, **options):
        return super().apply_async(args, kwargs, **options | {"headers": {"tenant": "acme"}})

    def shadow_name(self, args, kwargs, options):
        return "for acme"

    def __call__(self, *args, **kwargs):
        return [self.request.get("tenant"), self.run(*args, **kwargs)]


class Renumbered(Task):
    def apply_async(self, args=None, kwargs=None, **options):
        return super().apply_async(args, kwargs, **options | {"task_id": None})


class Cached(Task):
    def apply_async(self, *args, **options):
        return EagerResult("cached", 42, states.SUCCESS)


app.task(name="tenanted", base=Tenanted)(echo)
app.task(name="renumbered", base=Renumbered)(echo)
app.task(name="cached", base=Cached)(echo)


@app.task(name="fail")
def fail(*_):
    raise KeyError("sku")


class InTurn(Task):
    """Celery sends a retry before it stores RETRY, which could then overwrite the state that the retry ends with."""

    def before_start(self, task_id, *_):
        while not app.backend.client.set(f"busy-{task_id}", 1, nx=True):
            time.sleep(0.02)

    def on_retry(self, error, task_id, *_):
        app.backend.client.delete(f"busy-{task_id}")


@app.task(name="flaky", base=InTurn, autoretry_for=[ConnectionError], max_retries=2, default_retry_delay=0, bind=True)
def flaky(self, label, good_at):
    if self.request.retries < good_at:
        raise ConnectionError("not yet")
    return "done"


@app.task(name="retry", base=InTurn, bind=True)
def retry(self, label, options):
    if not self.request.retries:
        options = {key: value.format(PREFIX) if key == "queue" else value for key, value in options.items()}
        raise self.retry(**{"countdown": 0} | options)
    return self.request.get("tenant")


@app.task(name="deferred", base=InTurn, bind=True, max_retries=1)
def deferred(self, label, left):
    if left:
        self.request.retries -= 1
        raise self.retry(args=[label, left - 1], countdown=1)
    return "done"


@app.task(name="paged", bind=True)
def paged(self, label, page, following):
    for number in following.get(str(page), ()):
        self.signature_from_request(args=[label, number, following]).apply_async()
    return page


@app.task(name="overtaken", bind=True)
def overtaken(self, label, page=1):
    key = f"seen-{self.request.id}"
    if page == 1:
        self.apply_async([label, 2], task_id=self.request.id)
        is_first_slot = app.backend.client.incr(label) == 1
        while is_first_slot and not app.backend.client.get(key):
            time.sleep(0.02)
    app.backend.client.set(key, 1)
    return "page"


@app.task(name="requeued", bind=True, acks_late=True)
def requeued(self, label):
    if app.backend.client.incr(f"seen-{self.request.id}") == 1:
        raise Reject(requeue=True)
    return "done"


@app.task(name="own state", bind=True)
def own_state(self, label, state):
    self.update_state(state=state, meta={"exc_type": "KeyError", "exc_message": ["sku"], "exc_module": "builtins"})
    raise Ignore


@app.task(name="spawn")
def spawn(label):
    app.signature("fail").delay()
    return "spawned"


@app.task(name="replace", bind=True)
def replace(self, label, form, last):
    def step(name, *args):
        return app.signature(name, args, immutable=True)

    forms = {
        "task": lambda: step(last),
        "chain": lambda: chain(step("echo", 1), step(last)),
        "chain start": lambda: chain(step(last), step("echo", 2)),
        "group": lambda: group(step(last), step(last)),
        "chord": lambda: chord([step("echo", 1), step("echo", 1)], step(last)),
        "twice": lambda: step("replace", label, "task", last),
        "nested": lambda: chain(step("replace", label, "task", last), step("echo", 2)),
        "flaky": lambda: step("flaky", label, 1),
    }
    return self.replace(forms[form]())
