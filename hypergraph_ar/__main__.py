"""``python -m hypergraph_ar`` is the ``hypergraph-ar`` command."""

import sys

from hypergraph_ar.cli import main

if __name__ == "__main__":
    sys.exit(main())
