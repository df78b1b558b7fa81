import sys

from seglib.run.cli import main

sys.exit(main())
