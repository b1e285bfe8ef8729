"""python -m profd.parquet"""

import argparse
import signal
import sys

from profd import Error
from profd.parquet import write


def _offset(text: str) -> tuple[str, str]:
    host, separator, offset = text.rpartition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"'{text}' is not like node7=+1.5ms")
    return host, offset


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m profd.parquet",
        description="Add sessions to a folder of Parquet files, partitioned by table and host.",
        epilog="example: python -m profd.parquet collected/ --align -o fleet/",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("sessions", nargs="+", metavar="SESSION", help="a name, a file, or a folder of .db files")
    add("-o", "--output", required=True, metavar="DIR", help="the folder to make or add to")
    add("--align", action="store_true", help="estimate each host's clock offset")
    add(
        "--offset",
        action="append",
        default=[],
        type=_offset,
        metavar="HOST=TIME",
        help="set a host's clock offset, as in node7=+1.5ms",
    )
    add("--skip-unreadable", action="store_true", help="leave out what cannot be read")
    return parser


def main() -> int:
    parser = _parser()
    options = parser.parse_intermixed_args()
    # Unwinding drops a half-written session, or finishes moving a whole one into place.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        rows = write(
            *options.sessions,
            output=options.output,
            align=options.align,
            offsets=dict(options.offset),
            skip_unreadable=options.skip_unreadable,
        )
    except ValueError as error:
        parser.error(str(error))
    except Error as error:
        print(f"profd: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"profd: interrupted; {options.output} has only whole sessions", file=sys.stderr)
        return 1
    sessions = f"{rows['sessions']:,} session{'s' * (rows['sessions'] != 1)}"
    total = f"{sum(rows.values()):,} rows"
    print(f"profd: wrote {sessions}, {total}, to {options.output}", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
