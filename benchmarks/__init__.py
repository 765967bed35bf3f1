"""Speed measurements with real processes. Run them with `make bench` on an otherwise idle machine."""
