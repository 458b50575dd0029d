import sys

from tools.benchmark.run import main

sys.exit(main())
