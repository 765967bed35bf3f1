"""How the console shows a workflow: its graph, its list of steps and its grid of runs."""
