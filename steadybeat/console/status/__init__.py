"""Whether all is clear. Pages, the API, metrics and `steadybeat status` give the same verdict."""
