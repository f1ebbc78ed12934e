"""Plugins that are broken, missing, or have conflicting names."""

import re

import pytest
from sklearn.pipeline import make_pipeline

from sksegment import VoxelFeatureExtractor, load_model, make_segmenter, plugins, save_model
from sksegment.cli import main
from sksegment.persistence import read_model_header

VALID_METHOD = "sksegment.methods._auto:make_perceptron_segmenter"
FEATURE_ENTRY_POINT = "[sksegment.features]\ngloss = sksegment.features._families:smoothed"


def write_package(directory, name, entry_points, **modules):
    info = directory / f"{name.replace('-', '_')}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(entry_points)
    for module, source in modules.items():
        (directory / f"{module}.py").write_text(source)
    return directory


@pytest.fixture
def broken_plugins(tmp_path, installed):
    methods = f"""[sksegment.methods]
        good = {VALID_METHOD}
        absent = acme_missing:x
        typo = acme_typo:x
        quits = acme_quits:x
        number = math:pi
        auto = os:getcwd
        twice = {VALID_METHOD}"""
    write_package(tmp_path, "acme", methods, acme_typo="def (", acme_quits="raise SystemExit(3)")
    write_package(tmp_path, "zenith", f"[sksegment.methods]\ntwice = {VALID_METHOD}")
    with installed(tmp_path):
        yield


@pytest.mark.filterwarnings("default::UserWarning")  # The command prints them.
@pytest.mark.parametrize("command", ["methods", "info"])
def test_main_warns_once_per_broken_plugin(broken_plugins, command, capsys):
    assert main([command]) == 0
    out, err = capsys.readouterr()
    assert re.search(r"good .*\[from acme\]", out) and "cascade" in out
    causes = [
        "'absent'.*acme.*No module named 'acme_missing'",
        "'typo'.*acme.*SyntaxError",
        "'quits'.*acme.*SystemExit",
        "'number'.*acme.*must be a function.*float",
        "'auto'.*acme.*built-in",
        "'twice'.*acme and zenith",
    ]
    assert [len(re.findall(f"warning: {cause}", err)) for cause in causes] == [1] * len(causes)
    assert err.count("\n") == len(causes)


def test_make_segmenter_fails_only_for_broken_plugins(broken_plugins):
    assert type(make_segmenter("good")) is type(make_segmenter("perceptron"))
    assert plugins.load("methods", "auto").__module__.startswith("sksegment")
    for name in ("absent", "number", "twice"):
        with pytest.raises(plugins.PluginError, match=f"'{name}'.*acme"):
            make_segmenter(name)


@pytest.mark.parametrize("group", plugins.GROUPS)
def test_load_all_and_register_reject_wrong_type(group, tmp_path, installed):
    with installed(write_package(tmp_path, "acme", f"[sksegment.{group}]\nodd = math:pi")):
        with pytest.warns(UserWarning, match="'odd'.*acme.*must be .*; got a float"):
            assert sorted([*plugins.load_all(group), "odd"]) == plugins.names(group)
        assert len(plugins.faults()) == 1
    with pytest.raises(TypeError, match="must be"):
        plugins.register(group, "odd", 3.14)


def test_register_rejects_built_in_name():
    with pytest.raises(ValueError, match="another name"):
        plugins.register("methods", "auto", dict)


def test_load_model_lists_all_missing_packages(tmp_path, installed):
    source = "from sklearn.base import BaseEstimator\nclass Shiny(BaseEstimator): pass\n"
    site = write_package(
        tmp_path / "site", "shiny-parts", "[sksegment.estimators]\nShiny = s:Shiny", s=source
    )
    with installed(write_package(site, "glossy", FEATURE_ENTRY_POINT)):
        extractor = VoxelFeatureExtractor(features=["intensity", "gloss"])
        model = make_pipeline(extractor, plugins.load("estimators", "Shiny")())
        save_model(model, tmp_path / "m")
        assert type(load_model(tmp_path / "m")[1]) is type(model[1])
    with pytest.raises(ImportError, match=r"'gloss'.*install glossy.*'Shiny'.*install shiny-parts"):
        load_model(tmp_path / "m")
    required_plugins = read_model_header(tmp_path / "m")["plugins"]
    assert [plugin["package"] for plugin in required_plugins] == ["glossy", "shiny-parts"]


def test_load_model_rejects_same_name_from_other_package(tmp_path, installed):
    with installed(write_package(tmp_path / "a", "Very-Glossy", FEATURE_ENTRY_POINT)):
        save_model(VoxelFeatureExtractor(features=["gloss"]), tmp_path / "m")
    with installed(write_package(tmp_path / "b", "very_glossy", FEATURE_ENTRY_POINT)):
        assert load_model(tmp_path / "m").features == ["gloss"]
    with (
        installed(write_package(tmp_path / "c", "matt", FEATURE_ENTRY_POINT)),
        pytest.raises(ImportError, match=r"install Very-Glossy.*in place of matt"),
    ):
        load_model(tmp_path / "m")
