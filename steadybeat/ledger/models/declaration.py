"""What live beats declare in code."""
