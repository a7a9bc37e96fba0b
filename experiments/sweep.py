"""Run `levyjax sweep`."""

import sys

from levyjax.pipeline.cli.main import main

if __name__ == "__main__":
    main(["sweep", *sys.argv[1:]])
