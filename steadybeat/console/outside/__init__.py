"""Outside jobs: the addresses that they report to, and the page for their keys."""
