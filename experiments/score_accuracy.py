"""Run `levyjax score-accuracy`."""

import sys

from levyjax.pipeline.cli.main import main

if __name__ == "__main__":
    main(["score-accuracy", *sys.argv[1:]])
