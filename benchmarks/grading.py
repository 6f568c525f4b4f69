"""The grader beside math-verify, on saved responses that carry another grader's verdict.

Each file is JSON Lines with `response`, `answer`, `choices` and `official_correct`. Each side gets a
fresh process and one pass, so neither profits from a cache; imports are not timed.
"""

import argparse
import gzip
import json
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def ours():
    from fastgrpo import grade

    return lambda row: grade(row["response"], row["answer"], row.get("choices"), row.get("unit")).correct


def math_verify():
    from math_verify import parse, verify

    return lambda row: verify(parse(f"${row['answer']}$"), parse(row["response"]))


def measure(side, rows):
    judge = side()
    began = time.perf_counter()
    verdicts = [judge(row) for row in rows]
    rate = len(rows) / (time.perf_counter() - began)
    return sum(verdict == row["official_correct"] for verdict, row in zip(verdicts, rows, strict=True)) / len(
        rows
    ), rate


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    for path in parser.parse_args().files:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            rows = [json.loads(line) for line in file]
        rates = []
        for side in (math_verify, ours):
            with ProcessPoolExecutor(1) as process:
                agreement, rate = process.submit(measure, side, rows).result()
            rates.append(rate)
            print(f"{path.name}  {side.__name__}: agrees {agreement:.1%}, {rate:,.0f} rows/s, {rate / rates[0]:.1f}x")
