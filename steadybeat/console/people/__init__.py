"""Managing users, groups and tokens: the pages, and the rules that they share with the API."""
