import sys

from lar.cli import main

sys.exit(main())
