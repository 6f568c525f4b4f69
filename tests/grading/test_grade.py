import multiprocessing
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastgrpo import UserError, grade
from fastgrpo.grading import is_formatted
from fastgrpo.grading.verdicts import is_checkable

# reference: (answers that are right, answers that are wrong), each set apart by " ¦ "
CASES = {
    "72": (
        r"72° ¦ 72^\circ ¦ 72 degrees ¦ **72** ¦ $72$ ¦ 72. ¦ 72.00 ¦ seventy-two ¦ x = 72 ¦ m\angle A = 72^{\circ} ¦ 72 cm ¦ 72 apples"
        r" ¦ \boxed{72} ¦ ７２ ¦ 8 × 9 = 72 ¦ The angle is 72°. ¦ about 72 ¦ 72, not 70 ¦ It is not 70, it is 72 ¦ There are 72 dots in 3 rows"
        r" ¦ 72 (seventy-two) ¦ 72 because 360 / 5 is that ¦ \text{72} ¦ \(72\) ¦ 72 square units ¦ The area of shape 2 is 72 cm².",
        r"7.2 ¦ -72 ¦ 720 ¦ 72.004 ¦ 71 or 72 ¦ 72 or 73 ¦ 72, 73 ¦ 71 72 ¦ 72 and 73 ¦ maybe 72 ¦ not 72 ¦ at least 72 ¦ more than 72 ¦ 72 or more"
        r" ¦ between 70 and 72 ¦ 70-72 ¦ 70 to 72 ¦ 72x ¦ 72\pi ¦ 72 thousand ¦ 72 squared ¦ x > 72 ¦ 2x = 72 ¦ 1,072 ¦ \boxed{72} or 73 ¦ 72 (or 73)"
        r" ¦ It is 70. It is 72. ¦ The answer is not 72 ¦ 8 9 ¦ 72? ¦ x is 3 and y is 72 ¦ 72/73 ¦ 72² ¦ 72 ± 1 ¦ 70 ≈ 73 ¦ x ≠ 72",
    ),
    "15 cm": (
        r"15 ¦ 15cm ¦ 15 centimeters ¦ 150 mm ¦ 0.15 m ¦ 15\,\mathrm{cm} ¦ 15 \text{ cm} ¦ fifteen centimetres ¦ 15 cm long",
        r"15 km ¦ 15 m ¦ 15 cm² ¦ 15 kg ¦ 15 inches ¦ 15° ¦ $15 ¦ 15% ¦ 15 apples",
    ),
    r"20 \mathrm{~m}^{2}": ("20 m² ¦ 20 square metres ¦ 20 sq. m ¦ 20 m^2 ¦ 20", "20 m ¦ 20 m³ ¦ 400"),
    "60 km/h": ("60 kilometres per hour ¦ 60 kph ¦ 60", "60 mph ¦ 60 km ¦ 60 m/s"),
    "25°C": (r"25 degrees Celsius ¦ 25^\circ C ¦ 25° ¦ 25", "25°F"),
    "90°": (r"\frac{\pi}{2} ¦ π/2 radians", "90 radians ¦ 90%"),
    "45%": (r"45 ¦ 45\% ¦ 45 per cent ¦ 0.45 ¦ 9/20 ¦ forty-five percent", "0.45% ¦ 4.5 ¦ 4500%"),
    "1,234,000": (
        r"1234000 ¦ 1 234 000 ¦ 1{,}234{,}000 ¦ 1\,234\,000 ¦ 1.234 million ¦ 1.234 \times 10^6 ¦ 1.234e6",
        "1234 ¦ 234,000 ¦ 1.234",
    ),
    "$6.50": (
        r"6.5 ¦ \$6.50 ¦ $6.5 ¦ 6.50 dollars ¦ 650 cents ¦ 6 dollars and 50 cents ¦ She pays $6.50 in all.",
        "6.50 cents ¦ €6.50 ¦ -$6.50 ¦ 7",
    ),
    "-3/8": (r"-0.375 ¦ −\tfrac38 ¦ \frac{-3}{8} ¦ negative three eighths ¦ -⅜ ¦ -6/16", "3/8 ¦ -8/3 ¦ -0.4"),
    "1.75": (
        r"1 3/4 ¦ 1¾ ¦ 1\frac{3}{4} ¦ 7/4 ¦ one and three quarters ¦ one point seven five ¦ 7/4 or 1.75",
        "13/4 ¦ 0.75 ¦ 1.8 ¦ 2",
    ),
    r"2 \sqrt { 5 }": (
        r"√20 ¦ 2√5 ¦ 2*sqrt(5) ¦ \frac{10}{\sqrt5} ¦ 4.47 ¦ 4.472 cm ¦ 2\sqrt{5} \approx 4.5",
        r"5\sqrt2 ¦ 4.5 ¦ 4.48 ¦ 4 ¦ 10",
    ),
    r"9\pi": (r"9π ¦ 9 pi ¦ \pi \cdot 3^2 ¦ 28.27 ¦ 28.3 ¦ 9π cm²", "9 ¦ 28 ¦ 28.26"),
    "8.5": (r"6\sqrt{2} ¦ 17/2", "8.54 ¦ 8 ¦ 9"),
    "53.11": ("53.110 ¦ 53.112", "53.1 ¦ 53.12"),
    "1/3": ("0.33 ¦ 0.333 ¦ a third ¦ 33.3% ¦ 1 out of 3", "0.3 ¦ 0.34"),
    "y = 3x - 2": (
        "y = -2 + 3x ¦ 3x - y = 2 ¦ 2y = 6x - 4 ¦ 3x - 2 ¦ f(x) = 3x - 2",
        "y = 3x + 2 ¦ x = 3y - 2 ¦ z = 3x - 2 ¦ 0 = 0 ¦ y = y",
    ),
    "(x+1)^2": ("x² + 2x + 1 ¦ (1+x)(x+1) ¦ (x+1)**2", "x^2 + 1 ¦ (y+1)^2"),
    "|x|": (r"\sqrt{x^2}", "x"),
    "2": (r"\log_2 4 ¦ 4\sin 30° ¦ \sqrt[3]{8} ¦ 2nd ¦ \binom{2}{1}", "1/0 ¦ two hundred ¦ twenty-two"),
    "(3, -1)": (
        r"(3,-1) ¦ \left(3, −1\right) ¦ (6/2, -1.0) ¦ x = 3, y = -1 ¦ P(3, -1) ¦ The vertex is (3, -1).",
        "(-1, 3) ¦ (3, -1, 0) ¦ 3 ¦ (3, -1) or (1, 3)",
    ),
    "(-1, 4]": (r"-1 < x ≤ 4 ¦ x \in (-1, 4] ¦ 4 \geq x > -1", "(-1, 4) ¦ [-1, 4] ¦ -1, 4"),
    r"x \geq 3": ("[3, ∞) ¦ 3 <= x ¦ x ≥ 3", "x > 3 ¦ x ≤ 3 ¦ 3"),
    r"(-\infty, 0) \cup (2, \infty)": ("x < 0 or x > 2", "(2, ∞)"),
    "x = 2 or x = -2": (r"-2, 2 ¦ ±2 ¦ x = \pm 2 ¦ \{-2, 2\} ¦ 2 and -2", "2 ¦ 2, -2, 0"),
    "3, 1, 2": ("3,1,2 ¦ [3, 1, 2]", "1, 2, 3"),
    "2:3": ("2 : 3 ¦ 4:6 ¦ 2 to 3 ¦ 2/3 ¦ The ratio is 2:3.", "3:2 ¦ 2:3:4 ¦ 2"),
    "2:30 P.M.": (
        "2:30 pm ¦ 14:30 ¦ 2:30 ¦ half past two ¦ It leaves at 2:30 p.m.",
        "2:30 am ¦ 1:15 ¦ 3:30 pm ¦ 2:30 pm or 3:30 pm",
    ),
    "7:00": ("7 o'clock ¦ seven o'clock ¦ 07:00", "8:00 ¦ 7:05"),
    "1 hour and 15 minutes": ("75 minutes ¦ 1 h 15 min ¦ 1.25 hours", "1 hour ¦ 15 minutes ¦ 15 hours and 1 minute"),
    "Yes": (
        "yes. ¦ YES ¦ True ¦ Yes, it is. ¦ **Yes** ¦ The answer is yes",
        "no ¦ Yes or no ¦ yes, no ¦ Not yes ¦ yesterday",
    ),
    "light blue": (
        "Light Blue ¦ light-blue ¦ 'light blue' ¦ The tallest bar is light blue. ¦ Light blue is the tallest",
        "blue ¦ not light blue ¦ red or light blue ¦ red, light blue",
    ),
    "listen": ("Listen.", "silent ¦ 0 ¦ ???"),
    "5 apples": ("5 ¦ five apples ¦ 5 red apples", "5 pears"),
}
EACH = [
    (ref, answer, not side) for ref, sides in CASES.items() for side in (0, 1) for answer in sides[side].split(" ¦ ")
]


def block(answer):
    return f"<think>Let me see.</think><answer>{answer}</answer>"


@pytest.mark.parametrize("reference", CASES)
def test_kinds_of_answer(reference):
    assert [(a, right) for ref, a, right in EACH if ref == reference and grade(block(a), ref).correct != right] == []


@pytest.mark.parametrize("reference", ["B", "45", "(B)", "45°"])
def test_an_option_is_named_by_letter_or_text(reference):
    choices = ["30°", "45°", "60°", "90°"]
    right = "B ¦ b ¦ (B) ¦ B. ¦ **B** ¦ Option B ¦ 45 ¦ (B) 45 ¦ B: 45 degrees ¦ 45° (B) ¦ The answer is B ¦ B. It bisects a right angle."
    wrong = "A ¦ 60 ¦ (B) 60 ¦ (A) 45 ¦ (B) 50 ¦ A or B ¦ B or C ¦ B, C ¦ (B) or (C) ¦ 46 ¦ Both ¦ not B ¦ E ¦ B is wrong ¦ ABCD"
    assert [a for a in right.split(" ¦ ") if not grade(block(a), reference, choices).correct] == []
    assert [a for a in wrong.split(" ¦ ") if grade(block(a), reference, choices).correct] == []


@pytest.mark.parametrize(
    ("answer", "reference", "choices", "right"),
    [
        ("C. A prism", "C", ["A ball", "A ring", "A prism"], True),
        ("A prism", "A", ["A ball", "A ring", "A prism"], False),
        ("It is a prism.", "C", ["A ball", "A ring", "A prism"], True),
        ("A tall shape", "A", ["A ball", "A ring", "A prism"], False),
        ("(C) 12 cm", "C", None, True),
        ("A, C", "C\nA", ["w", "x", "y"], True),
        ("A", "C\nA", ["w", "x", "y"], False),
        ("2/4", "A", ["1/2", "2/4"], False),
        ("red", "B", ["A. blue", "B. red"], True),
    ],
)
def test_letters_are_not_picked_out_of_words(answer, reference, choices, right):
    assert grade(block(answer), reference, choices).correct == right


def test_the_rows_unit_rejects_another():
    assert [grade(block(a), "4", unit="hours").correct for a in ("4", "4 hours", "240 min", "4 minutes")] == [
        True
    ] * 3 + [False]
    assert [grade(block(a), "7", unit="minutes per day").correct for a in ("7 minutes", "7 hours")] == [True, False]


@pytest.mark.parametrize(
    ("response", "strict", "lenient"),
    [
        (r"So it is \boxed{\frac{10}{2}}.", True, True),
        ("<answer>5</answer><answer>5.0</answer>", True, True),
        (r"<think>\boxed{4}</think><answer>5</answer>", True, True),
        ("the prompt opened this, maybe <answer>4</answer></think><answer>5</answer>", True, True),
        ("<answer>4</answer><answer>5</answer>", False, False),
        ("<think>a</think><answer>4</answer><think>b</think><answer>5</answer>", False, False),
        (r"\boxed{4} no wait \boxed{5}", False, False),
        (r"It is 4 or $\boxed{5}$.", False, False),
        (r"<think>\boxed{5} <answer>5</answer></think>", False, False),
        (r"<think>The answer is 5. \boxed{5}", False, False),
        (r"<answer>4</answer> \boxed{5}", False, False),
        ("5", False, True),
        ("We add 2 and 3.\nSo the answer is **5**.\n\nI hope this helps!", False, True),
        ("There are 2 red and 3 blue ones. Therefore, there are 5 balls in the box.", False, True),
        ("The gap is **5** units.\n\nOne bar is 9 and the other is 4.", False, True),
        ("First we have 2.\nThen 2 + 3 = 5.", False, True),
        ("The first bar is 5. Therefore the total is 9.", False, False),
        ("The answer is 4. The answer is 5.", False, False),
        ("The answer is 4. No, I miscounted. The final answer is 5.", False, True),
        ("I cannot see the picture.", False, False),
    ],
)
def test_where_the_answer_is_read(response, strict, lenient):
    assert (grade(response, "5", strict=True).correct, grade(response, "5").correct) == (strict, lenient)


def test_a_verdict_says_what_it_read_and_why():
    verdict = grade(block(" 50 cm "), "0.5 m")
    assert (verdict.extracted, verdict.reason) == ("50 cm", "same amount in another unit")
    assert grade("<answer>1</answer><answer>2</answer>", 2).reason == "gives rival answers"


def test_format():
    assert is_formatted(" <think>\nOne.\nTwo, as 1 < 2.\n</think>\n\n<answer>\n3\n</answer>\n")
    for text in (
        block(3) * 2,
        block(3) + "<answer>3</answer>",
        "Hi " + block(3),
        block(3) + ".",
        "<think> </think><answer>3</answer>",
        "<think>a<think>b</think><answer>3</answer>",
        "<answer>3</answer>",
    ):
        assert not is_formatted(text)


def test_an_empty_reference_is_refused():
    with pytest.raises(UserError, match="empty"):
        grade(block(""), " ")


@pytest.mark.parametrize(
    "answer",
    [
        "7^{7^{7^{7}}}",
        "10**10**10",
        "(99!)!",
        r"\exp(\exp(99))",
        "(" * 300 + "1" + ")" * 300,
        "9" * 5000,
        r"\sin(10^{2000})",
    ],
)
def test_what_is_too_large_is_undecided_rather_than_wrong(answer):
    verdict = grade(block(answer), "49")
    assert verdict.undecided and not verdict.correct
    assert not grade(block("48"), "49").undecided and not multiprocessing.active_children()


def test_threads_give_the_same_verdicts():
    cases = random.Random(0).sample(EACH, len(EACH)) + [("1", f"{n}^{{9^{{9}}}}", False) for n in range(2, 50)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda case: grade(block(case[1]), case[0]).correct, cases)) == [case[2] for case in cases]


def test_nothing_is_run_as_code(tmp_path):
    assert not grade(block(f"open('{tmp_path}/ran', 'w').write('1')"), "1").correct
    assert not (tmp_path / "ran").exists()


PIECES = [
    *"0129.,:;+-*/^=<>()[]{}|!_%$°± \nxeiABm",
    *[
        r"\frac",
        r"\sqrt",
        r"\pi",
        r"\infty",
        r"\log",
        r"\sin",
        r"\boxed{",
        r"\text{",
        r"\binom",
        r"≈",
        r"²",
        r"½",
        r"٣",
    ],
]
PIECES += [" or ", " and ", " is ", " to ", "half", "one", " hundred", " cm", "pm", "<answer>", "</answer>", "**"]
NOISE = st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join).filter(str.strip)


@settings(max_examples=1500)
@given(NOISE, NOISE | st.sampled_from(list(CASES)), st.none() | st.lists(NOISE, min_size=2, max_size=3))
def test_any_text_gets_a_verdict(answer, reference, choices):
    for response in (answer, block(answer)):
        verdict = grade(response, reference, choices)
        assert verdict.reason and (verdict.extracted or not verdict.correct)


@given(st.integers(-999, 999), st.integers(1, 999), st.integers(2, 9))
def test_fractions_are_compared_by_value(top, bottom, factor):
    assert grade(block(rf"\frac{{{top * factor}}}{{{bottom * factor}}}"), f"{top}/{bottom}").correct
    assert not grade(block(f"{top + 1}/{bottom}"), f"{top}/{bottom}").correct


def test_which_references_rules_can_check():
    assert all(map(is_checkable, ["12 cm", r"\frac{\sqrt{3}}{2}", "Death Valley"])) and is_checkable("B", ["x", "y"])
    assert not is_checkable("Because the two lines never meet anywhere") and not is_checkable("z", ["x", "y"])
