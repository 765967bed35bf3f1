import argparse
import getpass
import sys

from django.core.management import BaseCommand, CommandError

from tests.support.executors import pass_gate


class Command(BaseCommand):
    def add_arguments(self, parser):
        parser.add_argument("how", choices=["well", "refuse", "exit", "crash", "ask", "password"])
        parser.add_argument("--days", type=int, default=1)
        parser.add_argument("--to", type=argparse.FileType("w"))
        parser.add_argument("--gate")

    def handle(self, how, days, gate, **_):
        self.stdout.write(f"tidying {days + 0} days")
        self.stderr.write("careful")
        print("printed")
        if gate:
            pass_gate(gate)
        match how:
            case "refuse":
                raise CommandError("nothing to tidy", returncode=4)
            case "exit":
                sys.exit(days)
            case "crash":
                raise EOFError("half a file")
            case "ask":
                input("Sure? ")
            case "password":
                getpass.getpass()
        return "done"
