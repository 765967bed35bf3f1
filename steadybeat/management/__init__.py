from steadybeat.ledger.db import migrate  # noqa: F401 - "migrate" imports this package, which connects its receiver
