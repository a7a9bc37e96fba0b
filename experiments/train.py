"""Run `levyjax train`."""

import sys

from levyjax.pipeline.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
