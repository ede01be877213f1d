"""Estimates how well the inner loop of each AArch64 register tile keeps the multipliers busy. Nothing is timed.

llvm-mca simulates the loop on its model of each core, with all data in the first cache. The rate is the cycles that the
loop's multiplications alone would need, over those that it takes. In a quantized tile those include the ones by its
scales. The second figure is the GEMM's own multiply-adds in a cycle.
"""

import argparse
import collections
import pathlib
import re
import subprocess
import sys

ROOT = pathlib.Path(__file__).parents[1]
MATRICES = {"dotprod", "i8mm", "bf16"}
CORES = {"neoverse-n1": {"dotprod"}, "neoverse-v1": MATRICES, "neoverse-v2": MATRICES}
# How many products each makes, of elements of up to 32 bits.
PRODUCTS = {"fmul": 0, "fmla": 4, "sdot": 16, "bfmmla": 16, "smmla": 32}
TARGET_RATE = 0.9
TRIPS = 100


def opcode(line):
    return line.split()[0]


def inner_loop(assembly):
    """The block that jumps to itself, and has the most multiplications."""
    loops = []
    for label, text in re.findall(r"^(\.LBB\w+):(.*?)(?=^\.LBB|\Z)", assembly, re.M | re.S):
        lines = [line.strip() for line in text.splitlines() if re.match(r"\t[a-z]", line)]
        loops += [lines[: index + 1] for index, line in enumerate(lines) if line.endswith(label)]
    return max(loops, key=lambda lines: sum(opcode(line) in PRODUCTS for line in lines))


def simulate(lines, core, figure):
    command = [
        "llvm-mca-19",
        "-mtriple=aarch64",
        f"-mcpu={core}",
        "-mattr=+dotprod",
        f"-iterations={TRIPS}",
        "-all-views=0",
        "-summary-view",
    ]
    report = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, check=True).stdout
    return float(re.search(rf"{figure}: +([\d.]+)", report)[1])


def estimate(loop, core):
    products = [line for line in loop if opcode(line) in PRODUCTS]
    return simulate(products, core, "Block RThroughput"), simulate(loop, core, "Total Cycles") / TRIPS


def build():
    folder = ROOT / "build/c_call"
    options = ["-G", "Ninja", "-DBRUSHLESS_PYTHON=OFF", "-DBUILD_TESTING=OFF"]
    for command in (["-S", ROOT, "-B", folder, *options], ["--build", folder, "--target", "microkernels"]):
        subprocess.run(["cmake", *command], stdout=subprocess.DEVNULL, check=True)
    return folder / "microkernels"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", help="bench/microkernels.c, if it is built already")
    parser.add_argument("--check", choices=["spills", "rates"], default="rates", help="what makes the status 1")
    options = parser.parse_args()
    output = subprocess.run([options.program or build(), "aarch64"], stdout=subprocess.PIPE, text=True, check=True)
    print(f"| operands | instruction | MR × NR | spills | {' | '.join(core[-2:].upper() for core in CORES)} |")
    print("|---|---|---|--:|" + "--:|" * len(CORES))
    spilled, slow = [], []
    for section in output.stdout.split("== ")[1:]:
        heading, _, assembly = section.partition("\n")
        dtype, bits, mr, nr, features = heading.split("|")
        needs = set(re.findall(r"\w+", features)) - {"neon"}
        # Every one of these cores has a better row for such operands.
        if not needs and dtype.startswith("int"):
            continue
        loop = inner_loop(assembly)
        counts = collections.Counter(opcode(line) for line in loop if opcode(line) in PRODUCTS)
        instruction = max(counts, key=PRODUCTS.get)
        products = counts[instruction] * PRODUCTS[instruction] // (2 if dtype == "float64" else 1)
        name = dtype if bits == "0" else f"quantized, {bits} bits"
        spills = sum("[sp" in line for line in loop)
        spilled += [f"{name} by {instruction}"] * (spills > 0)
        cells = []
        for core, has in CORES.items():
            if not needs <= has:
                cells.append("")
                continue
            needed, cycles = estimate(loop, core)
            cells.append(f"{needed / cycles:.0%}, {products / cycles:.0f}")
            slow += [f"{name} by {instruction} on {core}"] * (needed / cycles < TARGET_RATE)
        print(f"| {name} | `{instruction}` | {mr} × {nr} | {spills} | {' | '.join(cells)} |")
    if spilled:
        sys.exit(f"These spill: {', '.join(spilled)}")
    if slow and options.check == "rates":
        sys.exit(f"Below {TARGET_RATE:.0%}: {', '.join(slow)}")


if __name__ == "__main__":
    main()
