"""Routes alerts to channels, and sends them."""
