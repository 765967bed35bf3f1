# The executor is in drain.py.
jobs:
  - name: drain
    description: Bills waiting orders in pages. The next cycle starts two seconds after the last page has ended.
    executor: drain-orders
    schedule: delay 2s
    timeout: 10m
    parts:
      concurrency: 3
      retry: {attempts: 3, delay: 1s}
