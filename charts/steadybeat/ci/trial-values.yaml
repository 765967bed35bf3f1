# A whole platform with its own PostgreSQL and Redis. These passwords are public: give your own with --set.
trial:
  enabled: true
  password: example-only-for-the-servers
admin:
  password: example-only-for-the-console

flower:
  enabled: true

env:
  STEADYBEAT_TIMEZONE: Europe/Berlin

workers:
  - name: default
    concurrency: 2
  - name: reports
    replicas: 1
    queues: [reports]
    concurrency: 1

modules:
  greetings.py: |
    from pydantic import BaseModel

    from steadybeat import Executor


    class Greet(Executor):
        type = "greet"
        name = "Greet someone"

        class Settings(BaseModel):
            who: str = "world"

        def do_execute(self, run):
            run.note(f"Hello, {run.settings.who}")
            return {"greeted": run.settings.who}

jobs:
  - name: hello
    executor: greet
    schedule: delay 5s
    settings: {who: Kubernetes}

jobFiles:
  reports.yaml: |
    jobs:
      - name: report
        executor: greet
        schedule: delay 1m
        queue: reports
