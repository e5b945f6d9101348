"""Runs clang-tidy in parallel, skipping each source that has passed before in the same form.

A pass is recorded under a hash of the flags, the configuration and the contents of every file that
the source includes, so it holds for any checkout. A header is checked through a source that
includes it. Run this from the repository's root.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path.cwd()
SOURCE_SUFFIXES = (".cc", ".cu")


@dataclass
class Unit:
    source: Path
    flags: list[str]
    inputs: set[Path] = field(default_factory=set)


def read_flags(build: Path) -> dict[Path, list[str]]:
    """The compiler and its flags, for each source that CMake builds and did not generate."""
    flags: dict[Path, list[str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source, words = Path(entry["file"]), shlex.split(entry["command"])
        if not source.is_relative_to(build):
            # -w: warnings are the build's business, and clang's differ from the build compiler's.
            own = [word for word in words[: words.index("-o")] if word != "-Werror"]
            flags.setdefault(source, [*own, "-xc++", "-w"])
    return flags


def make_units(build: Path, files: list[Path]) -> list[Unit]:
    """All known sources. One that this build leaves out borrows the flags of its nearest kin."""
    flags = read_flags(build)
    units = [Unit(source, its_flags) for source, its_flags in flags.items()]
    for file in files:
        if file.suffix in SOURCE_SUFFIXES and file not in flags:
            kin = max(flags, key=lambda other: len(os.path.commonpath([other, file])))
            units.append(Unit(file, flags[kin]))
    return units


def find_inputs(units: list[Unit], tools: Path, jobs: int) -> None:
    """Fills in the units' inputs. One that cannot be preprocessed gets none."""
    commands = [
        {
            "directory": str(ROOT),
            "file": str(unit.source),
            "arguments": [str(tools / "clang-22"), *unit.flags[1:], "-c", str(unit.source)],
        }
        for unit in units
    ]
    with tempfile.NamedTemporaryFile("w") as database:
        json.dump(commands, database)
        database.flush()
        scan = [
            str(tools / "clang-scan-deps"),
            "-j",
            str(jobs),
            f"-compilation-database={database.name}",
        ]
        rules = subprocess.run(scan, capture_output=True, text=True, check=False).stdout
    by_source = {unit.source: unit for unit in units}
    for rule in rules.replace("\\\n", " ").splitlines():
        _, *inputs = (Path(word.replace("\\ ", " ")) for word in re.split(r"(?<!\\) +", rule))
        by_source[inputs[0]].inputs = set(inputs)


def select(units: list[Unit], files: list[Path]) -> tuple[list[Unit], list[Path]]:
    """The units that cover the files, and the headers that no unit includes."""
    chosen = [unit for unit in units if unit.source in files]
    orphans = []
    for file in files:
        if any(file == unit.source or file in unit.inputs for unit in chosen):
            continue
        if includers := [unit for unit in units if file in unit.inputs]:
            chosen.append(min(includers, key=lambda unit: len(unit.inputs)))
        else:
            orphans.append(file)
    return chosen, orphans


@functools.cache
def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def fingerprint(unit: Unit, version: str) -> str:
    # The naming rules for a header come from the configuration beside that header.
    own = [file for file in unit.inputs if file.is_relative_to(ROOT)]
    configs = {folder / ".clang-tidy" for file in own for folder in file.parents}
    files = unit.inputs | {config for config in configs if config.exists()}
    contents = sorted(f"{file} {digest(file)}".replace(str(ROOT), "") for file in files)
    text = "\n".join([version, str(unit.source), *unit.flags, *contents]).replace(str(ROOT), "")
    return hashlib.sha256(text.encode()).hexdigest()


def run_tidy(tidy: str, unit: Unit, record: Path) -> str:
    """The findings, or nothing for a pass."""
    command = [tidy, "--quiet", str(unit.source), "--", *unit.flags[1:]]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        return (
            result.stdout
            or f"{unit.source}: clang-tidy exited {result.returncode}\n{result.stderr}"
        )
    if unit.inputs:
        record.touch()
    return ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=Path, required=True, help="the folder of clang-tidy")
    parser.add_argument("--build", type=Path, required=True, help="a configured build directory")
    parser.add_argument("--cache", type=Path, required=True, help="where passes are recorded")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    files = [ROOT / file for file in args.files]

    units = make_units(ROOT / args.build, files)
    find_inputs(units, args.tools, args.jobs)
    units, orphans = select(units, files)
    tidy = str(args.tools / "clang-tidy")
    version = subprocess.check_output([tidy, "--version"], text=True).partition("Host")[0]
    records = [(unit, args.cache / fingerprint(unit, version)) for unit in units]
    stale = [(unit, record) for unit, record in records if not record.exists()]
    print(f"{len(stale)} of {len(units)} sources have changed since they passed", flush=True)

    findings = {f"{header}: error: no source that compiles includes this" for header in orphans}
    sys.stdout.writelines(f"{finding}\n" for finding in sorted(findings))
    with ThreadPoolExecutor(args.jobs) as pool:
        for report in pool.map(lambda job: run_tidy(tidy, *job), stale):
            # A finding in a header comes once for each source that includes it.
            for finding in re.split(r"^(?=\S+:\d+:\d+: error: )", report, flags=re.MULTILINE):
                if finding and finding not in findings:
                    findings.add(finding)
                    print(finding, end="", flush=True)
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
