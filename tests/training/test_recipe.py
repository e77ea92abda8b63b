import pytest
from hypothesis import given
from hypothesis import strategies as st

from evseg.core.errors import InputError
from evseg.core.settings import from_mapping
from evseg.models.registry import architecture
from evseg.training.recipe import RECIPES, load_recipe, parse_setting


@pytest.mark.parametrize("name", sorted(path.stem for path in RECIPES.rglob("*.toml")))
def test_bundled_recipes_are_valid_and_survive_being_saved(name, tmp_path):
    recipe = load_recipe(name)
    from_mapping(architecture(recipe.arch or "kwyaf-lite").Options, recipe.options, "option")
    (tmp_path / "saved.toml").write_text(recipe.to_toml())
    assert load_recipe(tmp_path / "saved.toml") == recipe


def test_the_papers_settings():
    dsec, ddd17 = load_recipe("dsec"), load_recipe("DDD17")
    assert (dsec.learning_rate, ddd17.learning_rate, ddd17.optimiser) == (6e-5, 1e-3, "adamw")
    assert (ddd17.arch, ddd17.epochs, ddd17.batch_size, ddd17.pretrained) == ("kwyaf", 60, 32, None)


def test_only_a_recipe_that_asks_for_it_mirrors_the_data():
    assert not load_recipe().horizontal_flip
    assert all(load_recipe(path.stem).horizontal_flip for path in RECIPES.rglob("*.toml"))


def test_overrides_replace_the_budget_and_single_options():
    recipe = load_recipe("dsec-sme", steps=5, **{"options.window": 3})
    assert (recipe.steps, recipe.epochs, recipe.options) == (5, None, {"window": 3, "reliable": False})
    assert load_recipe("dsec-count", window_us=10_000).window_events is None


def test_a_file_saved_on_windows_builds_on_its_neighbour(tmp_path):
    (tmp_path / "a.toml").write_text("steps = 1e3\nbatch_size = 2")
    (tmp_path / "b.toml").write_bytes(b'\xef\xbb\xbfbase = "a.toml"\r\n\r\nbatch_size = 8\r\n')
    recipe = load_recipe(tmp_path / "b.toml")
    assert (recipe.steps, recipe.batch_size) == (1000, 8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat = 1", "Did you mean 'learning_rate'"),
        ("steps = 0", "from 1 to"),
        ("steps = 1.5", "whole number"),
        ("learning_rate = nan", "learning_rate"),
        ("crop = [64]", "list of 2"),
        ('targets = "mask"', "or 'masks'"),
        ("in_memory = 2", "true or false"),
        ("options = 3", "a table"),
        ("steps: 3", "not TOML"),
        ("steps = 3\nepochs = 2", "both steps and epochs"),
        ('init = "motion"\npretrained = "mit_b0"', "Keep one"),
        ('base = "mine.toml"', "its own base"),
        ('base = "dsce"', "Did you mean 'dsec'"),
    ],
)
def test_faults_are_named(text, message, tmp_path):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "mine.toml")


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("learning-rate = 1e-3", ("learning_rate", 0.001)),
        ("crop=[64, 48]", ("crop", [64, 48])),
        ("crop=64,48", ("crop", [64, 48])),
        ("freeze=[encoder,sme]", ("freeze", ["encoder", "sme"])),
        ("in_memory=True", ("in_memory", True)),
        ("init=runs/a.safetensors", ("init", "runs/a.safetensors")),
        ("options.motion=none", ("options.motion", "none")),
    ],
)
def test_settings_as_people_type_them(typed, expected):
    assert parse_setting(typed) == expected


@given(st.sampled_from(["crop", "steps", "freeze", "targets", "options", "scale"]), st.text('[]{},.-e1a"= '))
def test_any_setting_is_taken_or_refused(key, text):
    try:
        recipe = load_recipe(**dict([parse_setting(f"{key}={text}")]))
    except InputError as error:
        assert key in str(error)
    else:
        assert recipe.steps >= 1 and len(recipe.crop) == 2
