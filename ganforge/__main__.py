import sys

from ganforge.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
