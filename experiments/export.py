"""Run `levyjax export`."""

import sys

from levyjax.pipeline.cli.main import main

if __name__ == "__main__":
    main(["export", *sys.argv[1:]])
