"""RabbitMQ 4 refuses a transient queue that is not exclusive, as Celery's own are before 5.7."""

ASK = """
from celery.events import EventReceiver
from steadybeat.celery import app
mailbox = app.control.mailbox
queues = mailbox.get_queue("w@test"), mailbox.get_reply_queue(), EventReceiver(app.connection(), app=app).queue
print([queue.exclusive for queue in queues])
"""


def test_the_standalone_apps_queues_for_commands_replies_and_events_are_exclusive(cluster):
    process = cluster.spawn("-c", ASK, env={"STEADYBEAT_BROKER_URL": "amqp://127.0.0.1"})
    assert process.wait() == 0
    assert process.log_path.read_text().endswith("[True, True, True]\n")
