# Applied by the release, and again after the upgrade.
jobs:
  - name: 請求書/täglich
    description: Rechnungen für 東京 🎉
    executor: step
    schedule: 0 3 * * *
    timezone: Asia/Tokyo
    settings: {kunde: Müller, limits: [1, 2.5, null]}
    timeout: 10m
    keep_runs: all
    alerts: {stale_after: 26h}
  - {name: failing, executor: step, schedule: manual, settings: {fails: true}}
  - {name: mapped-done, executor: pages, schedule: manual}
  - {name: expired, executor: step, schedule: manual, queue: nowhere, expires: 1s}
  - {name: plain-done, executor: "celery:shop.echo", schedule: manual, settings: {args: [süß]}}
  - {name: plain-elsewhere, executor: "celery:shop.echo", schedule: manual, queue: nowhere, settings: {args: [fern]}}

  - {name: interrupted, executor: step, schedule: manual, settings: {waits: true}, retry: {attempts: 2, delay: 1s}}
  - {name: cycling, executor: step, schedule: delay 1s, settings: {waits: true}}
  - {name: lock-holder, executor: step, schedule: manual, settings: {waits: true}, locks: [Bücher]}
  - {name: lock-first, executor: step, schedule: manual, locks: [Bücher, bank]}
  - {name: lock-second, executor: step, schedule: manual, locks: [Bücher]}
  - {name: turns, executor: step, schedule: manual, settings: {waits: true}, overlap: queue}
  - {name: backfilled, executor: step, schedule: 0 0 1 1 *, settings: {waits: true}}
  - {name: retry-due, executor: step, schedule: manual, retry: {attempts: 2, delay: 30s}}
  - {name: retry-tomorrow, executor: step, schedule: manual, retry: {attempts: 2, delay: 1d}}
  - {name: unsent, executor: step, schedule: manual}
  - {name: sent, executor: step, schedule: manual}
  - {name: suspect, executor: step, schedule: manual}

  - {name: plain-running, executor: "celery:shop.echo", schedule: manual, settings: {args: [läuft], kwargs: {waits: true}}}
  - {name: plain-retrying, executor: "celery:shop.echo", schedule: manual, settings: {args: [erneut], kwargs: {retries: true}}}
  - {name: plain-unsent, executor: "celery:shop.echo", schedule: manual, settings: {args: [später]}}
  - {name: plain-sending, executor: "celery:shop.echo", schedule: manual, settings: {args: [ungewiss]}}
  - {name: plain-sent, executor: "celery:shop.echo", schedule: manual, settings: {args: [unterwegs]}}

  - {name: mapped, executor: pages, schedule: manual, parts: {concurrency: 5, retry: {attempts: 2, delay: 1s}}}
  - {name: mapped-tomorrow, executor: pages, schedule: manual, parts: {retry: {attempts: 2, delay: 1d}}}
  - {name: mapped-reducing, executor: pages, schedule: manual}
