"""A session apart from Django's, with whichever driver is installed."""

from contextlib import closing, contextmanager

try:
    import psycopg as driver
except ImportError:
    import psycopg2 as driver


class Session:
    def __init__(self, connection):
        self._connection = connection

    def execute(self, sql, params=None):
        cursor = self._connection.cursor()
        cursor.execute(sql, params)
        return cursor


@contextmanager
def connect(url, *, autocommit=False):
    """Without `autocommit`, it is one transaction."""
    with closing(driver.connect(url)) as connection:
        connection.autocommit = autocommit
        yield Session(connection)
        connection.commit()
