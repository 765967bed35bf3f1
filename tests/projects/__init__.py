"""Job code and Celery apps that the tests load into real beats and workers."""
