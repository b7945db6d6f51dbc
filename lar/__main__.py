import sys

from lar.cli import command

sys.exit(command())
