"""What all pages share: guards, rendering, paging and template tags."""
