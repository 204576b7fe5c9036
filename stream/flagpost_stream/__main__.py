"""Entry point of `python -m flagpost_stream`."""

from flagpost_stream.cli import main

if __name__ == "__main__":
    main()
