"""``python -m asdpool``."""

from asdpool.cli import main

if __name__ == "__main__":
    main()
