"""`python -m lengthwise.dataset OUT` describes a dataset where only the reader is installed."""

import argparse
import json

from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format.description import describe

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m lengthwise.dataset", description=describe.__doc__)
    parser.add_argument("path", metavar="OUT", help="the dataset's folder")
    parser.add_argument("--version", type=int, metavar="N")
    try:
        print(json.dumps(describe(**vars(parser.parse_args())), indent=2))
    except (InputError, OSError) as error:
        parser.exit(2 if isinstance(error, InputError) else 1, f"error: {error}\n")
