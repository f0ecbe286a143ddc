#!/usr/bin/env python3
"""Draws the speed-ups in a table of compare.py, read from stdin, as an SVG on stdout."""

import math
import re
import sys

ROW, LEFT, PER_DOUBLING = 20, 190, 90


def main() -> None:
    found = re.findall(r"^\| `(\w+)` \|.*\| ([\d.]+) \|$", sys.stdin.read(), re.MULTILINE)
    rows = [(name, float(speedup)) for name, speedup in found]
    if not rows:
        sys.exit("the input holds no table of compare.py")
    doublings = [math.log2(speedup) for _, speedup in rows]
    parity = LEFT - min(0.0, *doublings) * PER_DOUBLING
    width, height = parity + max(1.0, *doublings) * PER_DOUBLING + 60, (len(rows) + 2) * ROW
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" font-family="sans-serif">')
    print('<rect width="100%" height="100%" fill="white"/><g font-size="13">')
    print(f'<text x="10" y="{ROW - 4}" font-weight="bold">Speed-up over PyTorch (logarithmic)</text>')
    for line, ((name, speedup), doubling) in enumerate(zip(rows, doublings, strict=True), start=2):
        y, end = line * ROW, parity + doubling * PER_DOUBLING
        bar = f'x="{min(parity, end):.0f}" y="{y - 12}" width="{abs(end - parity):.0f}" height="14"'
        print(f'<text x="10" y="{y}">{name}</text><rect {bar} fill="{"#3572a5" if speedup >= 1 else "#c44"}"/>')
        print(f'<text x="{max(parity, end) + 5:.0f}" y="{y}">{speedup:.2f}</text>')
    print(f'<path d="M{parity:.0f} {ROW + 4}V{height - 12}" stroke="black"/></g></svg>')


if __name__ == "__main__":
    main()
