"""Holds `ggml-rs tune` to its promises on a real card, beside the stock backend.

Every verdict comes from `ggml-rs bench`, not from tune's own timings. The user's profile is not
touched. docs/contributing.md says how to run this.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SECONDS = 120
TOLERANCE = 1.03
OUR_SHARE = 0.9
BENCH_RUNS = 3

# One warp where eight or more belong, half the warps on a tile, and a tile for 64 tokens at 4096.
BAD_DEFAULTS = "1-4: matvec warps=1; 5-128: mma row_warps=2; 129-: wgmma tokens=64 row_warps=4"
FITTED_CASES = [
    "mul_mat:q4_K,q8_0:4096x14336:1,8,32,128,512,4096",
    "mul_mat:iq4_xs:17408x5120:256,512,1024,4096",
    "swiglu:q5_K:5120x17408:1,512,4096",
]
# Shapes of Qwen2.5 7B, Gemma 3 12B and gpt-oss. Most of the token counts are not timed by tune.
UNSEEN_CASES = [
    "mul_mat:q4_K,q6_K,q5_0:3584x3584,18944x3584:1,2,6,24,48,100,200,400,512,1500",
    "swiglu:q4_0,q8_0:3840x15360:1,2,6,24,48,100,200,400,512,1500",
    "swiglu_id:mxfp4:2880x2880:1,2,6,24,48,100,200,400,512,1500:4/32",
]


@dataclass(frozen=True)
class Tool:
    """`ggml-rs`, with one host and a folder for its files."""

    host: Path
    folder: Path

    def run(self, command: str, profile: str, *words: str, delegate: str = "auto") -> None:
        location = profile if profile == "off" else str(self.folder / profile)
        settings = {"GGML_RS_PROFILE": location, "GGML_RS_DELEGATE": delegate, "GGML_RS_FORCE": ""}
        line = ["ggml-rs", command, "--host", str(self.host), *words]
        subprocess.run(line, env=os.environ | settings, check=True)

    def cases(self, command: str, profile: str, *words: str) -> list[dict[str, Any]]:
        report = self.folder / f"{command}.json"
        self.run(command, profile, "--json", str(report), *words)
        cases: list[dict[str, Any]] = json.loads(report.read_text())["cases"]
        return cases


def flags(specs: Iterable[str]) -> list[str]:
    return [f"--case={spec}" for spec in specs]


def within_tolerance(rival: str, measure: Callable[[], dict[str, float]]) -> bool:
    """`measure` gives each case's time over the rival's. The median of several runs counts."""
    runs = [measure() for _ in range(BENCH_RUNS)]
    ratios = {case: statistics.median(run[case] for run in runs) for case in runs[0]}
    slow = {case: ratio for case, ratio in ratios.items() if ratio > TOLERANCE}
    for case, ratio in slow.items():
        print(f"{case} takes {ratio:.3f} of the time of {rival}")
    print(f"{len(slow)} of {len(ratios)} too slow; the worst ratio is {max(ratios.values()):.3f}")
    return not slow


def is_quick(tool: Tool, model: Path) -> bool:
    start = time.monotonic()
    tool.run("tune", "model.toml", "--again", "--model", str(model))
    seconds = time.monotonic() - start
    print(f"tuning the model took {seconds:.0f} s of the {SECONDS} allowed")
    return seconds < SECONDS


def recovers(tool: Tool) -> bool:
    cases = flags(FITTED_CASES)
    tool.run("tune", "bad.toml", "--again", "--defaults", BAD_DEFAULTS, *cases, delegate="never")

    def measure() -> dict[str, float]:
        tuned, shipped = (tool.cases("bench", p, "--no-stock", *cases) for p in ("bad.toml", "off"))
        pairs = zip(tuned, shipped, strict=True)
        return {a["case"]: a["ours"]["micros"] / b["ours"]["micros"] for a, b in pairs}

    return within_tolerance("the shipped policy", measure)


def keeps_up_with_stock(tool: Tool) -> bool:
    cases = flags(UNSEEN_CASES)
    tool.run("tune", "unseen.toml", "--again", *cases)
    runners = [case.get("run") for case in tool.cases("explain", "unseen.toml", *cases)]

    def measure() -> dict[str, float]:
        results = tool.cases("bench", "unseen.toml", "--delegate", *cases)
        return {case["case"]: 1 / case["ratio"] for case in results}

    keeps_up = within_tolerance("stock", measure)
    print(f"{runners.count('ours')} of {len(runners)} are ours")
    return keeps_up and runners.count("ours") >= OUR_SHARE * len(runners)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["time", "recovery", "stock"])
    parser.add_argument("--host", type=Path, required=True, help="built with the stock backend")
    parser.add_argument("--model", type=Path, help="an 8B model, for `time`")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the profiles")
    options = parser.parse_args()
    if options.check == "time" and options.model is None:
        parser.error("`time` needs --model")
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    options.out.mkdir(parents=True, exist_ok=True)
    tool = Tool(options.host, options.out)
    checks: dict[str, Callable[[], bool]] = {
        "time": lambda: is_quick(tool, options.model),
        "recovery": lambda: recovers(tool),
        "stock": lambda: keeps_up_with_stock(tool),
    }
    passed = checks[options.check]()
    print("PASS" if passed else "FAIL")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
