import pytest

import spd


def test_branch_windows_match_fpha_variants():
    architecture = spd.PRESETS["fpha"].architecture
    assert {variant: architecture.list_branch_windows(variant) for variant in spd.VARIANTS} == {
        "H": (6,),
        "PS": (2, 3, 4, 5),
        "AS": (2, 3, 4, 5, 6),
        "S": (5,),
        "MS": (5, 6),
    }


def test_lr_factor_matches_published_schedule():
    recipe = spd.PRESETS["fpha"].recipe
    rates = [recipe.stiefel_lr * recipe.lr_factor(epoch) for epoch in (0, 49, 50, 100, 3499)]
    assert rates == pytest.approx([1e-2, 1e-2, 8e-3, 6.4e-3, 1e-3])


@pytest.mark.parametrize(
    "setting", [{"method": "lbfgs"}, {"lr": float("nan")}, {"epochs": 0}, {"schedule": "step"}]
)
def test_recipe_error_names_invalid_field(setting):
    with pytest.raises(spd.SPDInputError, match=f"{next(iter(setting))} must be"):
        spd.Recipe(**setting)
