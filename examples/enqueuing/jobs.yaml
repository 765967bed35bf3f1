# The executors are in jobs.py. app.py enqueues these jobs' runs, each with settings of its own.
jobs:
  - name: remind
    description: Reminds a user of an unpaid invoice.
    executor: remind
    schedule: manual
    overlap: allow
    rate: 100/m   # what the mail server takes, from all workers together
    retry: {attempts: 3, delay: 1m}

  - name: reindex
    description: Rebuilds a shop's search index once its edits have stopped.
    executor: reindex
    schedule: manual
    concurrency: 2   # shops at once
