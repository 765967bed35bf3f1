"""Outside jobs: the addresses that they report to, and the page and API routes for their keys."""
