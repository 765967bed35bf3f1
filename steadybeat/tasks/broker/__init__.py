"""Talking to the broker: connections, messages, publishing, and the embedded file broker."""
