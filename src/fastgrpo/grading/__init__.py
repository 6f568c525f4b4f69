import re
from dataclasses import dataclass
@dataclass(frozen=True)
class Verdict:
    correct: bool
    extracted: str | None
    reason: str
    undecided: bool = False
def is_formatted(t): return bool(re.fullmatch(r"\s*<think>[^<]+</think>\s*<answer>[^<]*</answer>\s*", t))
def extract_answer(t):
    m = re.findall(r"<answer>(.*?)</answer>", t)
    return m[0].strip() if len(m) == 1 else None
def grade(t, a, c=None, u=None, strict=False): return Verdict(extract_answer(t) == a, extract_answer(t), "")
