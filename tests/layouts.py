"""Made-up rows in each benchmark's own layout and in its layout on the hub."""

import json
from zipfile import ZipFile

import tiny

PNG = tiny.encoded(tiny.noise(0, (40, 30)))
METADATA = {"task": "t", "skills": ["add", "read"], "source": "s", "category": "c", "context": "x", "grade": "g"}
STEPS = ("2steps_1", "2steps_2", "2steps_multi")
# The right answer to every question is 7, which is option B wherever there are options.
ROWS = {
    "geometry3k": [{"problem": "<image>Find x.", "answer": "7", "choices": ["61", "7"], "image": "a.png"}],
    "mathvision": [
        {"id": "1", "question": "Count.\n<image1>\n<image2>", "options": options, "answer": answer}
        | {"solution": None, "level": 2, "subject": "counting", "image": "a.png"}
        for options, answer in (([], "7"), (["6", "7", "8", "9", "10"], "B"))
    ],
    "mathverse": [
        {"sample_index": str(n), "problem_index": "1", "problem_version": version, "question": question}
        | {"image": "a.png", "answer": "B", "metadata": {"subject": "Plane"}, "query_cot": f"Reason. {question}"}
        for n, (version, question) in enumerate((("Text Lite", "Find x.\nChoices:\nA:6\nB:7"), ("Vision Only", "")))
    ],
    "mathvista": [
        {"pid": "1", "question": "How many?", "query": "Hint: count.", "image": "a.png", "choices": None, "unit": None}
        | {"precision": None, "answer": "7", "question_type": "free_form", "answer_type": "integer"}
        | {"metadata": METADATA}
    ],
    "mm-math": [
        {"question": "Find y.", "file_name": "a.png", "solution": "So \\boxed{7}.", "year": "eight"}
        | {"difficult": "easy", "knowledge": {"level_1": "Shapes", "level_2": "Angles"}}
    ],
    "wemath": [
        {"ID": "2steps_1", "key": key, "question": "Which?", "option": "A. 6; B. 7; C. 8", "answer": "B"}
        | {"image_path": "a.png", "knowledge concept": "Area"}
        for key in STEPS
    ],
    "dynamath": [
        {"id": id, "question": "How far?", "answer": "7", "image": "a.png", "answer_type": "float"}
        | {"subject": "graphs", "level": "school"}
        for id in ("3", "5")
    ],
    "mmvet": [
        {"id": "v1_0", "imagename": "a.png", "question": "What is it?", "answer": "7<OR>seven", "capability": ["ocr"]}
    ],
}
FILES = {
    "geometry3k": ["test.jsonl"],
    "mathvision": ["data/test.jsonl"],
    "mm-math": ["MM_Math/MM_Math.jsonl"],
    "dynamath": [f"10trials/trial{n}/dataset.json" for n in range(1, 11)],
    "mmvet": ["mm-vet.json"],
}


def write_own(root):
    for name, rows in ROWS.items():
        for file in FILES.get(name, ["data/testmini.json"]):
            path = root / name / file
            path.parent.mkdir(parents=True)
            path.write_text("\n".join(map(json.dumps, rows)) if file.endswith("l") else json.dumps(rows))
            if name == "mm-math":
                with ZipFile(path.with_suffix(".zip"), "w") as archive:
                    archive.writestr("MM_Math/a.png", PNG)
            else:
                path.with_name("a.png").write_bytes(PNG)
    return root


def on_the_hub(name, row):
    image, row = {"bytes": PNG, "path": None}, dict(row)
    if name == "dynamath":
        row |= {"ground_truth": row.pop("answer"), "knowledge_level": row.pop("level")}
    if name == "mmvet":
        return {"question_id": row.pop("id"), **row, "imagename": None, "image": image, "capability": "ocr"}
    if name == "geometry3k":
        return {"problem": row["problem"], "answer": row["answer"], "images": [image]}
    return row | {{"mathverse": "image", "wemath": "image_path"}.get(name, "decoded_image"): image}


def right_reply(request):
    if "JSON" in request.text:
        return '{"solution": "\\sqrt{49}", "short answer": "7.000"}'
    lettered = "Options" in request.text or "Reason. " in request.text
    return "I looked.\nAnswer: B" if lettered else "It comes to \\boxed{7}"
