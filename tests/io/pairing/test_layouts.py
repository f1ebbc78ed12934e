"""Directory layouts of published data sets and of users' own."""

import re
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sksegment.io import find_cases, find_layout, pair_cases

#: The files, the two arguments, and the first of two cases.
LAYOUTS = [
    # Channels.
    ("d/B_0#/B_0#_t1.nii d/B_0#/B_0#_t2.nii d/B_0#/B_0#_seg.nii", "d d",
     "B_01 t1=B_01_t1,t2=B_01_t2 B_01_seg"),
    ("d/B-0#-0/B-0#-0-t1c.nii d/B-0#-0/B-0#-0-t2f.nii d/B-0#-0/B-0#-0-seg.nii", "d d",
     "B-01-0 t1c=B-01-0-t1c,t2f=B-01-0-t2f B-01-0-seg"),
    ("d/HGG/b1/b1_t1.nii d/HGG/b1/b1_t2.nii d/HGG/b1/b1_seg.nii "
     "d/LGG/b2/b2_t1.nii d/LGG/b2/b2_t2.nii d/LGG/b2/b2_seg.nii", "d d",
     "b1 t1=b1_t1,t2=b1_t2 b1_seg"),
    ("d/p#/T2.nrrd d/p#/adc.nrrd d/p#/Truth.nrrd", "d d", "p1 adc=adc,T2=T2 Truth"),
    ("d/p#/image.nii d/p#/pet.nii d/p#/mask.nii", "d d", "p1 image=image,pet=pet mask"),
    ("d/p#/t1.nii d/p#/t1_ce.nii d/p#/gt.nii", "d d", "p1 t1=t1,t1_ce=t1_ce gt"),
    ("d/#/x_0#_ct.nii d/#/x_0#_pt.nii d/#/x_0#_gt.nii", "d d", "1 ct=x_01_ct,pt=x_01_pt x_01_gt"),
    ("d/p#/ct/img.nii d/p#/pet/img.nii d/p#/seg/img.nii", "d d", "p1 ct=img,pet=img img"),
    ("d/p#/ch1.tif d/p#/ch2.tif d/p#/ch3.tif d/p#/mask.png", "d d",
     "p1 ch1=ch1,ch2=ch2,ch3=ch3 mask"),
    ("x/C-#__CT.nii x/C-#__PT.nii y/C-#.nii", "x y", "C-1 CT=C-1__CT,PT=C-1__PT C-1"),
    ("d/p#_t1.nii d/p#_t2.nii d/p#_seg.nii", "d d", "p1 t1=p1_t1,t2=p1_t2 p1_seg"),
    ("x/ct_p#.nii x/pet_p#.nii y/p#.nii", "x y", "p1 ct=ct_p1,pet=pet_p1 p1"),
    ("d/t1/p#.nii d/t2/p#.nii d/labels/p#.nii", "d d", "p1 t1=p1,t2=p1 p1"),
    ("x/adc/p#_adc.nii x/dwi/p#_dwi.nii y/p#.nii", "x y", "p1 adc=p1_adc,dwi=p1_dwi p1"),
    ("d/imagesTr/c_#_0000.nii d/imagesTr/c_#_0001.nii d/labelsTr/c_#.nii", "d d",
     "c_1 c_1_0000+c_1_0001 c_1"),
    ("d/sub-#/ses-1/dwi/sub-#_ses-1_adc.nii d/sub-#/ses-1/anat/sub-#_ses-1_FLAIR.nii "
     "d/derivatives/sub-#/ses-1/sub-#_ses-1_msk.nii", "d d",
     "sub-1 adc=sub-1_ses-1_adc,FLAIR=sub-1_ses-1_FLAIR sub-1_ses-1_msk"),
    # A file for each structure.
    ("d/s#/ct.nii d/s#/segmentations/liver.nii d/s#/segmentations/kidney_left.nii", "d d",
     "s1 ct kidney_left=kidney_left,liver=liver"),
    ("d/c#/img.nrrd d/c#/structures/Chiasm.nrrd d/c1/structures/Parotid_L.nrrd", "d d",
     "c1 img Chiasm=Chiasm,Parotid_L=Parotid_L"),
    ("d/c#/image.nii d/c#/mask_GTV-1.nii d/c#/mask_Heart.nii", "d d",
     "c1 image GTV-1=mask_GTV-1,Heart=mask_Heart"),
    ("d/c#/c#_IMG_CT.nrrd d/c#/c#_OAR_Lips.seg.nrrd d/c#/c#_OAR_Eye_L.seg.nrrd", "d d",
     "c1 c1_IMG_CT Eye_L=c1_OAR_Eye_L,Lips=c1_OAR_Lips"),
    ("x/p#.nii y/p#/liver.nii y/p#/spleen.nii", "x y", "p1 p1 liver=liver,spleen=spleen"),
    ("x/p#.nii y/p#_liver.nii y/p#_spleen.nii", "x y", "p1 p1 liver=p1_liver,spleen=p1_spleen"),
    ("x/p#.nii y/liver_p#.nii y/spleen_p#.nii", "x y", "p1 p1 liver=liver_p1,spleen=spleen_p1"),
    ("x/m_#.png y/leftMask/m_#.png y/rightMask/m_#.png", "x y", "m_1 m_1 left=m_1,right=m_1"),
    ("d/p#.png d/p#_cup_mask.png d/p#_disc_mask.png", "d d",
     "p1 p1 cup=p1_cup_mask,disc=p1_disc_mask"),
    ("x/p#.nii y/p#/rib_1.nii y/p#/rib_2.nii y/p#/sternum.nii", "x y",
     "p1 p1 rib_1=rib_1,rib_2=rib_2,sternum=sternum"),
    # Any depth.
    ("d/sub-#/anat/sub-#_T2w.nii d/derivatives/labels/sub-#/anat/sub-#_T2w_label-cord_dseg.nii",
     "d d/derivatives/labels", "sub-1 sub-1_T2w sub-1_T2w_label-cord_dseg"),
    ("d/sub-#/anat/sub-#_T1w.nii d/derivatives/manual/sub-#/anat/sub-#_T1w_lesion.nii", "d d",
     "sub-1 sub-1_T1w sub-1_T1w_lesion"),
    ("d/sub-#/anat/sub-#_T1w.nii d/drawn/sub-#/sub-#_lesion.nii", "d d/drawn",
     "sub-1 sub-1_T1w sub-1_lesion"),
    ("d/images/#.png d/masks/#.png", "d d", "1 1 1"),
    ("d/#.png d/masks/#.png", "d d", "1 1 1"),
    ("d/#.png d/drawn/#.png", "d d/drawn", "1 1 1"),
    ("d/train/images/a.png d/train/labels/a.png d/val/images/b.png d/val/labels/b.png", "d d",
     "a a a"),
    ("x/2024/north/a.nii x/2024/north/b.nii y/a.nii y/b.nii", "x y", "a a a"),
    ("x/a.nii x/later/b.nii y/a.nii y/later/b.nii", "x y", "a a a"),
    ("d/P_#/P_#.nii d/P_#/GT.nii", "d d", "P_1 P_1 GT"),
    # What all names share.
    ("x/2#_training.tif y/2#_manual1.png", "x y", "21_training 21_training 21_manual1"),
    ("x/#_training.tif y/#_manual1.png", "x y", "1_training 1_training 1_manual1"),
    ("x/t00#.tif y/man_seg00#.tif", "x y", "t001 t001 man_seg001"),
    ("x/ct_2021_#_raw.nii y/liver-v2-#-final.nii", "x y",
     "ct_2021_1_raw ct_2021_1_raw liver-v2-1-final"),
    ("x/Image_0#L.jpg y/Image_0#L_1stHO.png", "x y", "Image_01L Image_01L Image_01L_1stHO"),
    ("d/seg_study_#.png d/seg_study_#_mask.png", "d d", "seg_study_1 seg_study_1 seg_study_1_mask"),
    ("d/Case0#.mhd d/Case0#.raw d/Case0#_segmentation.mhd d/Case0#_segmentation.raw", "d d",
     "Case01 Case01 Case01_segmentation"),
    # Several masks of one picture.
    ("d/b(#).png d/b(#)_mask.png d/b(1)_mask_1.png d/b(1)_mask_2.png", "d d",
     "b(1) b(1) b(1)_mask+b(1)_mask_1+b(1)_mask_2"),
    ("x/#.png y/#_mask1.png y/1_mask2.png", "x y", "1 1 1_mask1+1_mask2"),
    ("x/a#.png y/a#_lesion_1.png y/a#_lesion_2.png", "x y", "a1 a1 a1_lesion_1+a1_lesion_2"),
    ("d/k#/images/k#.png d/k#/masks/f#e.png d/k#/masks/a#b.png", "d d", "k1 k1 a1b+f1e"),
    # Slices.
    ("x/s#/z8.tif x/s#/z9.tif x/s#/z10.tif y/s#/z8.tif y/s#/z9.tif y/s#/z10.tif", "x y",
     "s1 3*z8 3*z8"),
    ("d/m#/img/0.png d/m#/img/1.png d/m#/img/2.png d/m#/gt/0.png d/m#/gt/1.png d/m#/gt/2.png",
     "d d", "m1 3*0 3*0"),
    ("d/T#/T#_1.tif d/T#/T#_2.tif d/T#/T#_3.tif d/T#/T#_1_mask.tif d/T#/T#_2_mask.tif "
     "d/T#/T#_3_mask.tif", "d d", "T1 3*T1_1 3*T1_1_mask"),
    ("x/v#.nii y/v#/1.png y/v#/2.png y/v#/3.png", "x y", "v1 v1 3*1"),
    ("x/v#/1.png x/v#/2.png x/v#/3.png y/v#.nii", "x y", "v1 3*1 v1"),
]  # fmt: skip


@pytest.mark.parametrize(("files", "arguments", "expected_first"), LAYOUTS)
def test_find_layout_known_layouts(files, arguments, expected_first, make_tree, format_pairs):
    make_tree(files)
    cases = format_pairs(*arguments.split())
    assert (len(cases), cases[0]) == (2, expected_first)
    assert not find_layout(*arguments.split()).left_out


@pytest.mark.parametrize(("files", "arguments", "expected_first"), LAYOUTS)
def test_layout_str_patterns_give_same_files(files, arguments, expected_first, make_tree):
    make_tree(files)
    layout = find_layout(*arguments.split())
    patterns = re.findall("'(.*?)'", str(layout))
    if len(patterns) == 2:
        reloaded = find_layout(*patterns)
        assert [case[1:3] for case in reloaded.cases] == [case[1:3] for case in layout.cases]
    else:
        assert "' or '" in str(layout)


@pytest.mark.parametrize(("files", "arguments", "expected_first"), LAYOUTS)
def test_find_cases_matches_layout_and_predictions_pair(
    files, arguments, expected_first, make_tree
):
    make_tree(files)
    images, labels = arguments.split()
    cases = find_layout(images, labels).cases
    scan = cases[0].image
    sources = find_cases(
        images,
        n_channels=len(scan) if isinstance(scan, list | dict) else 1,
        channel_names=list(scan) if isinstance(scan, dict) else None,
        ndim=3 if "*" in expected_first else 2,
        apart=labels if "drawn" in labels else None,
    )
    assert list(sources.values()) == [case.image for case in cases]
    make_tree(" ".join(f"out/{name}.nii" for name in sources))
    references = [reference for *_, reference in pair_cases("out", labels, masks=True)]
    assert references == [case.labels for case in cases]


@pytest.mark.parametrize(
    "files",
    [
        "d/p#/p#_frame01.nii d/p#/p#_frame01_gt.nii d/p#/p#_frame1#.nii d/p#/p#_frame1#_gt.nii",
        "d/p#/p#_2CH_ED.nii d/p#/p#_2CH_ED_gt.nii d/p#/p#_2CH_ES.nii d/p#/p#_2CH_ES_gt.nii",
        "d/p#/ED.nii d/p#/ED_label.nii d/p#/ES.nii d/p#/ES_label.nii",
        "d/p#/image_1.nii d/p#/label_1.nii d/p#/image_2.nii d/p#/label_2.nii",
        "d/p#/pre/ct.nii d/p#/pre/mask.nii d/p#/post/ct.nii d/p#/post/mask.nii",
        "d/images/p#/left.png d/images/p#/right.png d/masks/p#/left.png d/masks/p#/right.png",
        "d/p#/a_t1.nii d/p#/a_t2.nii d/p#/a_seg.nii d/p#/b_t1.nii d/p#/b_t2.nii d/p#/b_seg.nii",
    ],
)
def test_find_layout_infers_patients_from_directories(files, make_tree):
    make_tree(files)
    layout = find_layout("d", "d")
    assert layout.patients == ["p1", "p1", "p2", "p2"]
    assert len({str(case.labels) for case in layout.cases}) == 4
    assert all(isinstance(case.labels, Path) for case in layout.cases)


def test_find_layout_category_directories_are_not_patients_or_volumes(make_tree):
    for kind in ("benign", "malignant"):
        Path("d", kind).mkdir(parents=True)
        for n in range(3):
            for end in ("", "_mask"):
                PIL.Image.new("L", (4, 4 + n)).save(f"d/{kind}/{kind} ({n}){end}.png")
    layout = find_layout("d", "d")
    assert (len(layout.cases), layout.patients) == (6, None)


@pytest.mark.parametrize("name", ["4d", "cine"])
def test_pair_cases_skips_time_series_with_warning(name, make_tree):
    make_tree("d/p#/p#_ED.nii d/p#/p#_ES.nii d/p#/p#_ED_gt.nii d/p#/p#_ES_gt.nii")
    for patient in ("p1", "p2"):
        cine = nibabel.Nifti1Image(np.zeros((2, 2, 2, 5), "u1"), np.eye(4))
        nibabel.save(cine, f"d/{patient}/{patient}_{name}.nii")
    with pytest.warns(UserWarning, match=f"p1_{name}.nii.*4D"):
        assert len(pair_cases("d", "d")) == 4
    with pytest.warns(UserWarning, match="4D"):
        assert list(find_cases("d", n_channels=1)) == ["p1_ED", "p1_ES", "p2_ED", "p2_ES"]


@pytest.mark.parametrize(
    ("files", "argument_index", "expected_cases"),
    [
        ("x/p#/t1.nii x/p#/t2.nii y/p#/t2_seg.nii", 0, ["p1 t1=t1,t2=t2 t2_seg", "p1 t2 t2_seg"]),
        (
            "x/s#/anat/s#_T1w.nii x/s#/anat/s#_T2w.nii y/s#_T2w_dseg.nii",
            0,
            ["s1 T1w=s1_T1w,T2w=s1_T2w s1_T2w_dseg", "s1 s1_T2w s1_T2w_dseg"],
        ),
        (
            "x/a#.png y/a#_1stHO.png y/a#_2ndHO.png",
            1,
            ["a1 a1 1stHO=a1_1stHO,2ndHO=a1_2ndHO", "a1 a1 a1_1stHO+a1_2ndHO", "a1 a1 a1_1stHO"],
        ),
        (
            "x/a#.png y/rater1/a#.png y/rater2/a#.png",
            1,
            ["a1 a1 rater1=a1,rater2=a1", "a1 a1 a1+a1", "a1 a1 a1"],
        ),
        (
            "x/a#.nii y/a#/labels.nii y/a#/masks/liver.nii y/a#/masks/spleen.nii",
            1,
            ["a1 a1 liver=liver,spleen=spleen", "a1 a1 liver+spleen", "a1 a1 labels"],
        ),
    ],
)
def test_find_layout_rejects_ambiguity_with_pattern_for_each(
    files, argument_index, expected_cases, make_tree, format_pairs
):
    make_tree(files)
    with pytest.raises(ValueError, match="more than one way") as caught:
        find_layout("x", "y")
    for pattern, expected_first in zip(
        re.findall("'(\\S*?)' for", str(caught.value)), expected_cases, strict=True
    ):
        arguments = ["x", "y"]
        arguments[argument_index] = pattern
        assert format_pairs(*arguments)[0] == expected_first


def test_find_cases_rejects_ambiguous_numbered_rasters(make_tree):
    make_tree("x/cats/#.png x/dogs/#.png", n=3)
    with pytest.raises(ValueError, match="more than one way") as caught:
        find_cases("x")
    volumes, rasters = re.findall("'(\\S*?)' for", str(caught.value))
    assert list(find_cases(volumes)) == list(find_cases("x", ndim=3)) == ["cats", "dogs"]
    assert find_cases(rasters) == find_cases("x", ndim=2)
    assert len(find_cases(rasters)) == 6
    assert list(find_cases("x/cats", ndim=3)) == ["cats"]


def test_find_cases_disjoint_numbers_are_not_slices(make_tree):
    make_tree("x/batch1/im#.png x/batch2/im1#.png", n=3)
    assert len(find_cases("x")) == 6


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("x/p#/t1.nii x/p1/t2.nii x/p3/t1.nii x/p3/t2.nii y/p#.nii y/p3.nii", "p2 has t1 where"),
        ("x/s#/1.png x/s#/2.png x/s#/4.png x/s1/3.png y/s#.nii", r"missing between.*s2/2\.png"),
        ("x/p1_#.png y/p2_#.png", "no partner"),
        ("x/case_a.png x/case_b.png y/case_a.png y/case_c.png", r"case_c\.png has no partner"),
        ("x/p#/ED.nii x/p1/ES.nii y/p#/ED.nii y/p#/ES.nii", r"p2/ES\.nii has no partner"),
    ],
)
def test_find_layout_rejects_incomplete_cases(files, message, make_tree):
    make_tree(files)
    with pytest.raises(ValueError, match=message):
        find_layout("x", "y", unlabelled="skip")


@pytest.mark.parametrize(
    "files",
    [
        "d/c#/imaging.nii d/c1/segmentation.nii d/c2/segmentation.nii",
        "d/c#/t1.nii d/c#/t2.nii d/c1/seg.nii d/c2/seg.nii",
        "d/c#.png d/c1_mask.png d/c2_mask.png",
        "d/imagesTr/c1.nii d/imagesTr/c2.nii d/imagesTs/c3.nii d/labelsTr/c1.nii d/labelsTr/c2.nii",
    ],
)
def test_pair_cases_unlabeled_scans_require_option(files, make_tree):
    make_tree(files, n=3)
    with pytest.raises(ValueError, match=r"c3.*has no partner.*--skip-unlabelled"):
        pair_cases("d", "d")
    with pytest.warns(UserWarning, match="c3.*no labels"):
        assert [name for name, *_ in pair_cases("d", "d", unlabelled="skip")] == ["c1", "c2"]
    assert [mask is None for *_, mask in pair_cases("d", "d", unlabelled="keep")] == [0, 0, 1]
    assert list(find_cases("d")) == ["c1", "c2", "c3"]
    Path("d/dataset.json").write_text('{"partly_labelled": true}')
    assert len(find_layout("d", "d").cases) == 2


@pytest.mark.parametrize(
    ("files", "skipped_file"),
    [
        ("d/#.png d/3.czi d/notes.txt d/README", "3.czi"),
        ("d/#.png d/3.PNG.bak d/m.model", "3.PNG.bak"),
        ("d/#.png d/old/1.png", "old"),
        ("d/#/ct.nii d/overview.png", "overview.png"),
    ],
)
def test_find_cases_warns_about_skipped_files(files, skipped_file, make_tree):
    make_tree(files)
    with pytest.warns(UserWarning, match=rf"^Left out d/{skipped_file}: "):
        assert list(find_cases("d")) == ["1", "2"]


def test_find_cases_selects_and_orders_channels(make_tree, format_source):
    make_tree("d/p#/p#_flair.nii d/p#/p#_T1.nii d/p#/p#_t2.nii d/p#/p#_seg.nii")
    for directory in ("d", "d/p1"):
        sources = find_cases(directory, n_channels=2, channel_names=["t2", "t1"])
        assert format_source(sources["p1"]) == "t2=p1_t2,T1=p1_T1"
    with pytest.raises(ValueError, match=r"'d/\{case\}/\{case\}_flair.nii' for flair"):
        find_cases("d", n_channels=1)


def test_find_layout_predictions_with_file_per_structure(make_tree, format_pairs):
    make_tree("out/s#/body.nii out/s#/cord.nii d/s#/ct.nii d/s#/masks/body.nii d/s#/masks/cord.nii")
    assert format_pairs("out", "d", masks=True)[0] == "s1 body=body,cord=cord body=body,cord=cord"


def test_find_cases_follows_symlinks_without_loops(make_tree):
    make_tree("store/p#/ct.nii")
    Path("d").mkdir()
    for name in ("p1", "p2"):
        Path("d", name).symlink_to(Path("store", name).absolute())
    Path("store/p1/up").symlink_to(Path("d").absolute())
    assert list(find_cases("d")) == ["p1", "p2"]


@given(
    numbers=st.lists(st.integers(0, 120), min_size=2, max_size=6, unique=True),
    scan=st.sampled_from(["{}", "img{:03}", "ct_{}_v2", "{0}/t1", "P{0}/P{0}_raw"]),
    mask=st.sampled_from(["{}", "{:04}_manual1", "drawn-2024-{}", "{0}/final", "seg{}"]),
)
def test_find_layout_pairs_by_varying_number(numbers, scan, mask, tmp_path_factory):
    root = tmp_path_factory.mktemp("numbers")
    expected = set()
    for number in numbers:
        pair = root / "x" / f"{scan.format(number)}.nii", root / "y" / f"{mask.format(number)}.nii"
        expected.add(pair)
        for file in pair:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
    assert {case[1:3] for case in find_layout(root / "x", root / "y").cases} == expected


@pytest.mark.parametrize("name", ["case_0000#", "case_s#", "p1_v#", "north/n#", "#/case_#"])
def test_pair_cases_never_merges_unlabeled_predictions(name, make_tree):
    make_tree(f"out/{name}.nii", n=3)
    make_tree(f"y/{name}.nii")
    with pytest.warns(UserWarning, match="3.nii: no labels"):
        assert len(pair_cases("out", "y", masks=True)) == 2
    with pytest.raises(ValueError, match=r"3\.nii has no partner"):
        pair_cases("y", "out", masks=True)
    with pytest.raises(ValueError, match="--skip-unlabelled"):
        pair_cases("out", "y")


@pytest.mark.parametrize("scan", ["#.nii", "#_0000.nii", "#/#.nii", "#/#_ct.nii", "#/c_0000.nii"])
@pytest.mark.parametrize("names", [["GT01", "GT02", "P3"], ["A2SEG3", "B1", "C7"], ["01", "1"]])
def test_find_cases_accepts_unusual_names(scan, names, make_tree):
    make_tree(" ".join(f"x/{scan} y/#/drawn.nii".replace("#", name) for name in names))
    assert list(find_cases("x")) == names
    assert [case.labels.parent.name for case in find_layout("x", "y").cases] == names


def test_find_cases_warns_about_unmatched_mask(make_tree):
    make_tree("d/p#/ct.nii d/p#/mask.nii d/p3/mask.nii")
    with pytest.warns(UserWarning, match="p3/mask.nii: named as a mask"):
        assert list(find_cases("d")) == ["p1", "p2"]


@pytest.mark.parametrize(
    ("files", "expected_cases"),
    [
        ("x/c#_1.nii x/c#_2.nii y/#.nii", {"1 c1_1+c2_1 1", "1 c1_1+c1_2 1"}),
        ("x/1_p#.nii x/2_p#.nii y/seg#.nii", {"1 1_p1+2_p1 seg1", "1 1_p1+1_p2 seg1"}),
    ],
)
def test_find_layout_rejects_cases_numbered_like_channels(
    files, expected_cases, make_tree, format_pairs
):
    make_tree(files)
    with pytest.raises(ValueError, match="more than one way") as caught:
        find_layout("x", "y")
    patterns = re.findall("'(\\S*?)' for", str(caught.value))
    assert {format_pairs(pattern, "y")[0] for pattern in patterns} == expected_cases


@pytest.mark.parametrize(
    "files",
    [
        "x/c_7_0000.nii x/c_7_0001.nii y/1.nii",
        "x/c1_#.nii y/#.nii",
        "x/p5_t#.nii y/#.nii",
        "x/t#/5.nii y/seg2.nii",
        "x/p5/ch#.nii y/p2.nii",
        "x/1_0000.nii x/1_0001.nii y/2_manual1.nii",
    ],
)
def test_find_layout_rejects_mask_numbered_like_channel_of_single_scan(files, make_tree):
    make_tree(files)
    with pytest.raises(ValueError, match=r"the channels of one case|has no partner"):
        find_layout("x", "y", unlabelled="skip")


@pytest.mark.parametrize(
    "session",
    [
        "d/sub-#/ses-2020@#/anat/sub-#_ses-2020@#_T1w.nii "
        "d/derivatives/labels/sub-#/ses-2020@#/anat/sub-#_ses-2020@#_dseg.nii",
        "d/images/sub-#_ses-@#_T1w.nii d/labels/sub-#_ses-@#_dseg.nii",
        "d/p#/2020@#/ct.nii d/p#/2020@#/mask.nii",
    ],
)
def test_find_layout_groups_dated_sessions_by_patient(session, make_tree):
    make_tree(f"{session.replace('@', '010')} {session.replace('@', '070')}")
    assert sorted(name[-1] for name in find_layout("d", "d").patients) == ["1", "1", "2", "2"]


@pytest.mark.parametrize("labels", ["d", "d/derivatives"])
def test_find_layout_skips_bids_files_that_are_not_scans_or_masks(labels, make_tree, format_pairs):
    make_tree(
        "d/sub-#/anat/sub-#_T1w.nii d/sub-#/func/sub-#_task-rest_sbref.nii "
        "d/sub-#/fmap/sub-#_phasediff.nii d/derivatives/labels/sub-#/anat/sub-#_dseg.nii "
        "d/derivatives/prep/sub-#/anat/sub-#_desc-preproc_T1w.nii "
        "d/derivatives/prep/sub-#/anat/sub-#_label-GM_probseg.nii"
    )
    assert format_pairs("d", labels)[0] == "sub-1 sub-1_T1w sub-1_dseg"
    assert len(find_layout("d", labels).left_out) == 8


@pytest.mark.parametrize("labels", ["d", "d/labels"])
def test_find_layout_uses_only_final_masks_of_monai_label(labels, make_tree):
    make_tree("d/c#.nii d/labels/final/c#.nii d/labels/original/c2.nii")
    masks = [case.labels for case in find_layout("d", labels).cases]
    assert masks == [Path(f"d/labels/final/c{number}.nii") for number in (1, 2)]


def test_find_layout_rejects_versions_of_one_mask(make_tree):
    make_tree("x/c#.nii y/auto/c#.nii y/corrected/c#.nii")
    with pytest.raises(ValueError, match="more than one way"):
        find_layout("x", "y")


def test_find_cases_reports_archives_that_are_not_extracted(make_tree):
    make_tree("d/p1/ct.nii d/p1.zip d/p2.zip d/p3.tar.gz")
    with pytest.warns(UserWarning, match=r"^Left out d/p2\.zip, d/p3\.tar\.gz: .*extract"):
        assert list(find_cases("d")) == ["p1"]
