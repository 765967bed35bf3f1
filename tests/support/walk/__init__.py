"""For the test that visits every address as a member of another team."""
