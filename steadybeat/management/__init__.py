from steadybeat.ledger import migrating  # noqa: F401 - "migrate" imports this package, which connects its receiver
