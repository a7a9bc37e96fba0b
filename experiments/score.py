"""Run `levyjax score`."""

import sys

from levyjax.pipeline.cli.main import main

if __name__ == "__main__":
    main(["score", *sys.argv[1:]])
