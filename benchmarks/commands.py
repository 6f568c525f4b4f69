"""Time every other command, from the shell and from Python, on some rows and on ten times as many.

Time and memory should grow no faster than the job. A model with random weights, from `shapes.py`,
leaves little in the figures but our own code.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from PIL import Image
from resident import peak_gb

from fastgrpo.settings import flag

CALLS = {"eval": "evaluate", "report": "write_report"}
# The call alone is timed, but it imports what it needs.
PYTHON = """
import json, sys, time, fastgrpo
name, arguments, options = json.loads(sys.argv[1])
began = time.perf_counter()
if name == "grade":
    [fastgrpo.grade(row["response"], row["answer"], row.get("choices")) for row in map(json.loads, open(arguments[0]))]
else:
    getattr(fastgrpo, name)(*arguments, **options)
print(time.perf_counter() - began)
"""


def run(*arguments, expect=0):
    """The process's seconds, its peak GB, and its last line of output."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile() as output:
        began, environment = time.perf_counter(), os.environ | {"FASTGRPO_CACHE": cache}
        process = subprocess.Popen([sys.executable, *arguments], stdout=output, stderr=output, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        output.seek(max(output.tell() - 2000, 0))
        tail = output.read().decode(errors="replace")
    assert os.waitstatus_to_exitcode(status) == expect, tail
    return seconds, peak_gb(usage), tail.splitlines()[-1]


def write_rows(source, count, path, images=None):
    """`count` distinct rows, made by numbering the source's questions and moving a pixel of its images."""
    rows, rng = [json.loads(line) for line in source.read_text().splitlines()], random.Random(0)
    with path.open("w") as file:
        for number, row in enumerate(islice(cycle(rows), count)):
            name = f"{number % (images or count)}.png"
            if not (path.parent / name).exists():
                image = Image.open(source.parent / row["image"]).convert("RGB")
                image.putpixel((0, 0), tuple(rng.randbytes(3)))
                image.save(path.parent / name, compress_level=1)
            made = {"problem": f"{number}. {row['problem']}", "image": name, "id": str(number)}
            response = f"<think>{row['solution']}</think><answer>{rng.choice(rows)['answer']}</answer>"
            print(json.dumps(row | made | {"response": response}), file=file)
    return str(path)


def jobs(args, times, folder):
    """Each command's size, its positional arguments and its settings. `out` is filled in later."""
    count, model = args.rows * times, {"model": args.model, "max_pixels": args.max_pixels}
    few = write_rows(args.data, count, folder / "few.jsonl")
    many = write_rows(args.data, 10_000 * times, folder / "many.jsonl", 500 * times)
    sampling = model | {"max_new_tokens": 32}
    length = dict.fromkeys(("min_new_tokens", "max_new_tokens"), 50 * times)
    return {
        "inspect": (f"{10_000 * times:,} rows", [many], {}),
        "grade": (f"{10_000 * times:,} rows", [many], {}),
        "difficulty": (f"{count // 5} images", [few], {"limit": count // 5}),
        "sft": (f"{count} rows", [], model | {"data": few, "out": None}),
        "eval": (f"{count} rows", [], sampling | {"data": few, "out": None}),
        "curate": (f"{count} rows", [few], sampling | {"out": None}),
        "train": (
            f"{count // 4} rows",
            [],
            sampling | {"data": few, "limit": count // 4, "method": "grpo", "out": None},
        ),
        "report": ("those runs", [str(folder / "shell")], {}),
        "ask": (f"{50 * times} tokens", ["What is shown?"], model | length | {"image": str(folder / "0.png")}),
    }


def measure(name, arguments, options, folder):
    def settings(side):
        out = str(folder / side / name) + ".jsonl" * (name == "curate")
        return options | ({"out": out} if "out" in options else {})

    flags = [f"{flag(key)}={value}" for key, value in settings("shell").items()]
    seconds, peak, _ = run("-m", "fastgrpo", name, *arguments, *flags)
    call = json.dumps([CALLS.get(name, name), arguments, settings("python")])
    in_python = "" if name == "inspect" else f"{float(run('-c', PYTHON, call)[2]):.1f}"
    return f"{seconds:.1f} s, {peak:.2f} GB | {in_python}"


def mistakes(args, folder):
    (folder / "recipe.toml").write_text("rolouts = 8\n")
    rows = (folder / "many.jsonl").read_text()
    (folder / "bad.jsonl").write_text('{"problem": "Why?", "answer": "1", "image": "missing.png"}\n' + rows)
    train = ["train", f"--model={args.model}", f"--out={folder / 'never'}", f"--data={folder / 'bad.jsonl'}"]
    return {
        "--help": (["--help"], 0),
        "a misspelt key in a recipe": ([*train, folder / "recipe.toml"], 2),
        "a missing image in the first of 100,000 rows": (train, 2),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="JSON Lines with problem, answer, solution and image")
    parser.add_argument("--model", required=True)
    parser.add_argument("--max-pixels", type=int, default=128 * 128)
    parser.add_argument("--rows", type=int, default=100, help="the smaller job of the commands that run the model")
    parser.add_argument("--only", nargs="*", help="some of the commands")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        sizes = [(jobs(args, times, Path(folder)), Path(folder)) for times, folder in ((1, small), (10, large))]
        print("| Command | Job | Shell | Python | Ten times | Shell | Python |", "|---" * 7 + "|", sep="\n")
        for name in sizes[0][0] if args.only is None else args.only:
            cells = [f"{each[name][0]} | {measure(name, *each[name][1:], folder)}" for each, folder in sizes]
            print(f"| `{name}` |", " | ".join(cells), "|", flush=True)
        for label, (arguments, status) in mistakes(args, Path(large)).items():
            seconds = sorted(run("-m", "fastgrpo", *arguments, expect=status)[0] for _ in range(3))
            print(f"{label}: {seconds[0]:.2f} to {seconds[-1]:.2f} s")
