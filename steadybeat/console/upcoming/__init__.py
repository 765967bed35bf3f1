"""The page of what runs in a coming window of time, and its drawing."""
