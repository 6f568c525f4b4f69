from fastgrpo.data.images import Picture
from fastgrpo.data import Question
def digest(q): return "x"
def read_questions(s): return [Question(str(i), r["question"], r["answer"], (Picture.check(lambda r=r: r["image"]),)) for i, r in enumerate(s.data[0])]
