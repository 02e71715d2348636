import pytest
from PIL import Image

from tpcnet import TPCNetError
from tpcnet.media.pairs import find_pairs


def make(root, *names, size=(8, 8)):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size).save(root / name)


def names(root, split="train"):
    return [(pair.dark.name, pair.lit.name) for pair in find_pairs(root, split)]


def test_lol(tmp_path):
    make(tmp_path, "our485/low/1.png", "our485/high/1.png", "eval15/low/2.png", "eval15/high/2.png")
    for litter in (".DS_Store", "._1.png", "Thumbs.db"):
        (tmp_path / "our485/low" / litter).touch()
    assert names(tmp_path) == [("1.png", "1.png")]
    assert names(tmp_path, "test") == [("2.png", "2.png")]


def test_lol_v2(tmp_path):
    make(
        tmp_path, "Low/low00001.png", "Normal/normal00001.png", "Low/b_dark.JPG", "Normal/B_gt.png"
    )
    assert names(tmp_path) == [("b_dark.JPG", "B_gt.png"), ("low00001.png", "normal00001.png")]


def test_vilnc(shared):
    assert len(find_pairs(shared / "data/VILNC_Indoor", "train")) == 276
    pairs = find_pairs(shared / "data/VILNC_Indoor", "test")
    assert (len(pairs), len({pair.lit for pair in pairs})) == (69, 23)


def test_every_fault_is_named_at_once(tmp_path):
    make(tmp_path, "low/alone.png", "high/spare.png", "low/size.png", "low/two.png", "low/bad.png")
    make(tmp_path, "high/two.png", "high/two.jpg")
    make(tmp_path, "high/size.png", size=(9, 8))
    (tmp_path / "high/bad.png").write_text("not a picture")
    with pytest.raises(TPCNetError) as caught:
        find_pairs(tmp_path, "train")
    for fault in ("alone.png has no", "spare.png has no", "is 8x9", "could pair", "bad.png is not"):
        assert fault in str(caught.value)


def test_training_never_wanders_into_a_test_folder(tmp_path):
    make(tmp_path, "Test/Low/1.png", "Test/Normal/1.png")
    with pytest.raises(TPCNetError, match="needs a folder of dark photos"):
        find_pairs(tmp_path, "train")
