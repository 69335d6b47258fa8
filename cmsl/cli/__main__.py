"""`python -m cmsl.cli`."""

from cmsl.cli import main

if __name__ == "__main__":
    main()
