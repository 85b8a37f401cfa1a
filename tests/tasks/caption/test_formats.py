"""Every caption format, however it was saved, gives the same captions, and they find their images."""

import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ganforge.errors import UserError
from ganforge.tasks.caption.corpus import load_corpus
from ganforge.tasks.caption.formats import MAX_FILE_BYTES, Caption, read_captions
from ganforge.tasks.caption.vocabulary import UNKNOWN, Vocabulary, normalize

EXPECTED = [("a.jpg", "a dog running"), ("a.jpg", "the café's dog"), ("b.jpg", "two cats")]
COCO = {
    "images": [{"id": 7, "file_name": "a.jpg"}, {"id": "8", "file_name": "b.jpg"}],
    "annotations": [
        {"image_id": 7, "caption": "A dog, running."},
        {"image_id": 7.0, "caption": "The café’s dog\n"},
        {"image_id": 8, "caption": "Two cats"},
    ],
}
KARPATHY = {
    "images": [
        {
            "filename": "a.jpg",
            "sentences": [{"raw": "A dog, running."}, {"tokens": ["the", "café's", "dog"]}],
        },
        {"filename": "b.jpg", "split": "restval", "sentences": [{"raw": "Two cats"}]},
    ]
}
FILES = [
    json.dumps(COCO, ensure_ascii=False),
    json.dumps(KARPATHY, indent=2),
    "a.jpg#0\tA dog , running .\na.jpg#1\t\" The café's dog\n\nb.jpg#0 Two cats\n",
    '"a.jpg#0";"A dog, running"\n"a.jpg#1";"The café\'s dog"\n;\n"b.jpg#0";"Two cats"',
    'image,caption\na.jpg,"A dog,\nrunning"\na.jpg,The café\'s dog\nb.jpg,Two cats',
    "image,caption\na.jpg,A dog, running\nimage,caption\na.jpg,The café's dog\n,\nb.jpg,Two cats\n",
    "My photos\n\nCaption;File name;By\nA dog, running;a.jpg;x\nThe café's dog;a.jpg;y\nTwo cats;b.jpg;z\n",
    "image_name| comment_number| comment\n"
    "a.jpg| 0| A dog , running\na.jpg| 1| The café's dog\nb.jpg| 0| Two cats",
]


def read(text, encoding="utf-8", newline="\n"):
    Path("captions.txt").write_text(text, encoding, newline=newline)
    return read_captions(Path("captions.txt"))


def corpus(captions, names, share=0.0, validation=None):
    files = [("first", captions), *([("second", validation)] if validation else [])]
    return load_corpus([(name, [Caption(*row) for row in rows]) for name, rows in files], names, share)


@pytest.mark.parametrize("text", FILES)
def test_formats_agree_in_any_encoding(text):
    for saved in [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]:
        found = read(text, *saved)
        assert [(c.image, normalize(c.text)) for c in found] == EXPECTED
        assert {c.split for c in found} == {"train"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Cannot tell the format"),
        ("image,caption\n", "holds no captions"),
        ('image,caption\na.jpg,fine\na.jpg,"A dog\nb.jpg,Two cats\n', "line 3 opens a quote"),
        ("caption,image\nA dog, running,a.jpg\n", "line 2 has more cells"),
        ("image,caption,split\na.jpg,A dog,later\n", "line 2 has the split 'later'"),
        ("a.jpg#0\tA dog\nrunning\n", "line 2: expected"),
        ("a.jpg#0\tA dog\tchecked\n", "more than two columns"),
        ('{"images": [', "not valid JSON"),
        ('[{"image_id": 1, "caption": "A dog"}]', 'no "images" list'),
        ('{"images": [], "annotations": [{"image_id": 1, "bbox": []}]}', r"captions_\*.json"),
        (json.dumps(COCO).replace('"8"', "7"), "repeats the id"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_a_file_past_the_limit_is_refused():
    with Path("huge.csv").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(UserError, match="over the limit of 256 MiB"):
        read_captions(Path("huge.csv"))


@given(st.lists(st.text('ab ,;"\t|\né#'), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_what_a_csv_writer_writes_is_read_back(texts, delimiter):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows(
        [("image", "caption"), *(("a.jpg", text) for text in texts)]
    )
    assert [c.text for c in read(out.getvalue())] == [text.strip() for text in texts]


KEYS = ["images", "annotations", "sentences", "id", "image_id", "file_name", "filename", "caption", "raw"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
)


@given(st.sampled_from([COCO, KARPATHY]), st.sampled_from(KEYS), VALUES)
def test_damaged_json_is_read_as_text_or_refused(content, key, value):
    damaged = content | {"images": [content["images"][0] | {key: value}]}
    for text in map(json.dumps, (damaged, content | {key: value})):
        try:
            assert all(isinstance(field, str) for caption in read(text) for field in caption)
        except UserError as error:
            assert "captions.txt" in str(error)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A  T-shirt -- 'new'!", "a t-shirt new"),
        ("Cafe\u0301 <b>open</b>&nbsp;now", "café open now"),
        ("一只dog在跑。", "一 只 dog 在 跑"),
        ("एक कुत्ता।", "एक कुत्ता"),
    ],
)
def test_text_becomes_words(text, words):
    assert normalize(text) == words


def test_the_vocabulary_keeps_the_commonest_words():
    vocabulary = Vocabulary.count(["b a c", "b a d", "b e e"], most=2, least_count=2)
    assert vocabulary.words[2:] == ["b", "a"]
    assert vocabulary.encode(["a", "b e a a"], 3).tolist() == [[3, 0, 0], [2, UNKNOWN, 3]]


def test_names_find_their_images_and_the_rest_are_reported(caplog):
    names = ["train/a.jpg", "train/B.JPG", "val/a.jpg", "cafe\u0301.png"]
    captions = [
        ("C:\\data\\val\\a.jpg", "one"),
        ("b.jpg", "two"),
        ("café", "three"),
        ("./train/a.jpg", "four"),
    ]
    captions += [("b.jpg.1", "lost"), ("val/b.jpg", "lost"), ("b.jpg", "...")]
    with pytest.raises(UserError, match=r"2 images .* b\.jpg\.1, val/b\.jpg.*--skip_bad_images"):
        corpus(captions, names)
    found = load_corpus([("first", [Caption(*pair) for pair in captions])], names, 0, skip_missing=True)
    assert found.train == {2: ["one"], 1: ["two"], 3: ["three"], 0: ["four"]}
    assert (
        "2 of the 7 captions in first have no image in --data_path, and are left out: b.jpg.1" in caplog.text
    )
    assert "1 of the 7 captions in first have no words" in caplog.text


@pytest.mark.parametrize(
    ("wanted", "names", "message"),
    [
        (["a.jpg"], ["x/a.jpg", "y/a.jpg"], "could be any of x/a.jpg, y/a.jpg"),
        (["x/a.jpg", "y/a.jpg"], ["a.jpg"], "one image for both"),
        (["a.jpg"], ["b.jpg"], "None of the images"),
        (["a.jpg"], ["a.jpg"], "at least 2"),
    ],
)
def test_names_that_cannot_be_matched_are_refused(wanted, names, message):
    with pytest.raises(UserError, match=message):
        corpus([(name, "a dog") for name in wanted], names)


def test_validation_images_are_never_trained_on():
    names = list("abcdefghij")
    everything = [(name, "a dog") for name in names]
    by_share = corpus(everything, names, share=0.3)
    assert len(by_share.held_out) == 3 and sorted([*by_share.train, *by_share.held_out]) == list(range(10))
    assert corpus(everything[::-1], names, share=0.3) == by_share

    by_file = corpus(everything, names, share=0.3, validation=everything[:1])
    assert (set(by_file.train), set(by_file.held_out)) == (set(range(1, 10)), {0})

    splits = ["train", "restval", "val", "test"]
    images = [
        {"filename": n, "split": s, "sentences": [{"raw": "x"}]} for n, s in zip("abcd", splits, strict=True)
    ]
    by_split = corpus(read(json.dumps({"images": images})), names, share=0.3)
    assert (set(by_split.train), set(by_split.held_out)) == ({0, 1}, {2})
