"""Run `levyjax report`."""

import sys

from levyjax.pipeline.cli.main import main

if __name__ == "__main__":
    main(["report", *sys.argv[1:]])
