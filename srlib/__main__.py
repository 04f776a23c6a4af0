import sys

from srlib.commands.cli import main

sys.exit(main())
