"""Easy, Medium and Hard. Apart from `method`, so that scores and reports need no torch."""

TIERS = ("easy", "medium", "hard")


def tier(s_ext: float) -> str:
    return "easy" if s_ext <= 0.25 else "hard" if s_ext >= 0.75 else "medium"
