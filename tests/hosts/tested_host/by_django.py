from django.test import TestCase, TransactionTestCase

from tests.hosts.tested_host import scenarios


class InATransaction(TestCase):
    pass


class WithCommits(TransactionTestCase):
    pass


for case, chosen in ((InATransaction, scenarios.ALL), (WithCommits, scenarios.WITH_COMMITS)):
    for scenario in chosen:
        setattr(case, f"test_{scenario.__name__}", lambda self, scenario=scenario: scenarios.play(scenario))
del case
