# The executors are in jobs.py. While "make up" runs, try in another terminal, after ". .venv/bin/activate":
#   steadybeat jobs
#   steadybeat runs hello
#   steadybeat run invoices --wait
jobs:
  - name: hello
    description: Starts again two seconds after each run has ended.
    executor: greet
    schedule: delay 2s
    settings: {who: ops}

  - name: invoices
    description: Runs at the start of every minute.
    executor: send-invoices
    schedule: "* * * * *"
    timezone: Europe/Berlin
    settings: {customers: 30}
    timeout: 30s

  - name: disk
    description: Keeps a fixed rate, and tries again after a failure.
    executor: check-disk
    schedule: every 15s
    retry: {attempts: 3, delay: 2s}
