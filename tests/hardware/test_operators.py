import pytest
from pydantic import ValidationError

from hardware.operators import Limit, Operators
from hardware.rules import MEASURES, Operation, measured

WINDOW = {"kernel_shape": (3, 5), "strides": (2, 1), "dilations": (1, 4), "pads": (0, 1, 2, 1), "group": 2}
CONV = Operation("Conv", WINDOW, ((1, 8, 20, 30), (12, 4, 3, 5)), ((1, 12, 10, 16),), (False, True))


def test_measures_of_a_convolution():
    expected = {
        **{"kernel": 5, "stride": 2, "dilation": 4, "padding": 2, "groups": 2, "channels": 12, "group_channels": 6},
        **{"filter_size": 60, "side": 30, "rank": 4, "last_dimension": 30, "operand_rank": 4, "operand_size": 720},
        **{"dilated": True, "padded": True, "unequal_strides": True, "ragged_dilation": True, "beyond_image": True},
        **{"variable_operand": False, "window_3_stride_2": False, "axis_length": None, "step": None},
    }
    assert {name: measured(name, CONV) for name in expected} == expected


def test_every_measure_has_a_name_and_copes_with_any_operation():
    for name, measure in MEASURES.items():
        assert measure.__doc__
        assert measured(name, Operation("Magic", {}, (), (), ())) is None


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ({"measure": "kernel", "max": 5}, None),
        ({"measure": "kernel", "max": 3}, "its kernel size is 5 and must be at most 3"),
        ({"measure": "kernel", "max": 3, "when": "variable_operand"}, None),
        (
            {"measure": "stride", "max": 1, "when": "dilated"},
            "its stride is 2 and must be at most 1 where it is dilated",
        ),
        ({"measure": "dilated"}, "it is dilated"),
        ({"attribute": "strides", "allowed": [1, 2]}, None),
        ({"attribute": "strides", "allowed": [1, 4]}, "its strides is (2, 1) and must be 1 or 4"),
        ({"attribute": "auto_pad"}, None),
        ({"attribute": "group"}, "its group is 2 and must be left out"),
    ],
)
def test_a_limit_returns_its_reason(limit, reason):
    assert Limit(ops=["Conv"], otherwise="cpu", **limit).broken_by(CONV) == reason


def limited(**limit):
    return {"limits": [{"ops": ["Conv"], "otherwise": "cpu", **limit}]}


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"vector": ["Topk"]}, "Did you mean 'TopK'"),
        ({"vector": ["SiLU"]}, "Did you mean 'Swish'"),
        ({"vector": ["Relu"], "cpu": ["Relu"]}, "Relu is listed twice"),
        ({"max_opset": 12}, "export_opset"),
        (limited(measure="kernal", max=3), "Did you mean 'kernel'"),
        (limited(attribute="stride", max=3), "Did you mean 'strides'"),
        (limited(measure="kernel"), "needs max or allowed"),
        (limited(measure="dilated", max=1), "true or false"),
        (limited(measure="kernel", max=3, when="stride"), "when takes a condition"),
        (limited(max=3), "either a measure or an attribute"),
    ],
)
def test_a_mistake_is_refused_by_name(section, message):
    with pytest.raises(ValidationError, match=message):
        Operators(**section)


def test_a_list_is_a_whitelist_unless_it_says_otherwise():
    assert Operators().place_of("Sin") == "accelerator"
    assert Operators(accelerator=["Conv"]).place_of("Sin") == "refused"
    assert Operators(accelerator=["Conv"], unlisted="cpu").place_of("Sin") == "cpu"


def test_the_range_of_formats():
    operators = Operators(min_opset=11, max_opset=13, max_ir_version=8)
    rules = [operators.format_refusal(*versions) for versions in [(10, 7), (11, 8), (13, 9), (14, 7), (None, None)]]
    assert [rule and rule[0] for rule in rules] == ["opset", None, "ir-version", "opset", None]
