"""The executors that app.py gives work to. They only pretend to do it."""

from pydantic import BaseModel

from steadybeat import Executor


class Remind(Executor):
    type = "remind"

    class Settings(BaseModel):
        user: int

    def do_execute(self, run):
        return f"Reminded user {run.settings.user}"


class Reindex(Executor):
    type = "reindex"

    class Settings(BaseModel):
        shop: str

    def do_execute(self, run):
        return f"Reindexed {run.settings.shop}"


class Report(Executor):
    type = "report"

    class Settings(BaseModel):
        tenant: str

    def do_execute(self, run):
        return f"Sent {run.settings.tenant} its weekly report"
