"""Outside jobs: something else runs them and reports, and the ledger only keeps their runs."""
