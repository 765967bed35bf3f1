"""The format of a crontab, which the importer reads and the reader of job files recognizes."""
