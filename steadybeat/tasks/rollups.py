"""Has beats keep the counts behind charts and metrics."""
