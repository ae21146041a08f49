"""Creates a conda environment from conda-forge's packages. xtask runs this."""

import argparse
import asyncio
import os
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def create(prefix: Path, downloads: Path, specs: list[str]) -> None:
    records = await solve(
        ["conda-forge"],
        specs,
        gateway=Gateway(cache_dir=downloads / "repodata", show_progress=True),
        virtual_packages=VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) // 10**6
    print(f"Installing {len(records)} packages ({megabytes} MB to download)", file=sys.stderr)
    await install(records, prefix, cache_dir=downloads / "packages")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", type=Path, required=True, help="where to create it")
    parser.add_argument("--downloads", type=Path, required=True, help="where to keep downloads")
    parser.add_argument("specs", nargs="+", help="packages, such as 'python 3.12.*'")
    args = parser.parse_args()
    asyncio.run(create(args.prefix, args.downloads, args.specs))
    # The work is done, but rattler's threads now and then crash a Python that is shutting down
    # (https://github.com/PyO3/pyo3-async-runtimes/issues/40), so skip the shutdown.
    os._exit(0)


if __name__ == "__main__":
    main()
