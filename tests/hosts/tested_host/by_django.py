from django.test import TestCase, TransactionTestCase

from tests.hosts.tested_host import scenarios


class InATransaction(TestCase):
    pass


class WithCommits(TransactionTestCase):
    pass


for case in (InATransaction, WithCommits):
    for scenario in scenarios.ALL:
        setattr(case, f"test_{scenario.__name__}", lambda self, scenario=scenario: scenarios.play(scenario))
del case
