# The executors are in jobs.py, and README.md walks through a close.
jobs:
  - name: close
    description: Closes the books of 200 tenants at the end of each month.
    team: finance
    tags: [month-end]
    schedule: 0 18 L * *
    timezone: Europe/Berlin
    settings: {folder: books}
    alerts: {finish_by: "06:00"}
    steps:
      file:    {executor: find-bank-file, poll: 2s, timeout: 6h}
      import:  {executor: import-bank-file, after: [file]}
      post:    {executor: post-entries, after: [import]}
      signoff: {approval: finance, after: [post], timeout: 8h}
      publish: {executor: publish-report, after: [signoff]}
      unlock:  {executor: unlock-month, after: [publish], run_if: always}
