import sys

from nncompiler.cli import main

sys.exit(main())
