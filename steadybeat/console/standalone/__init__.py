"""The site around the console when Steadybeat runs on its own. A host project has its own."""
