import sys

from cail_jax.cli import main

sys.exit(main())
