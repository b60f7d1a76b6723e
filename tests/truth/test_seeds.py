"""Files of seeds as people save them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sampling import UserError
from truth.formats.seeds import read_seeds

A, B = 6319981554997072999, 7


def read(folder, text, encoding="utf-8"):
    (folder / "seeds").write_bytes(text.encode(encoding))
    return read_seeds(folder / "seeds")


@pytest.mark.parametrize(
    "text",
    [
        f"[{A}, {B}]",
        f'["{A}", {B}.0]',
        f'{{"width": 1024, "mlp_seeds": [{A}, {B}]}}',
        f'[{{"id": 0, "seed": {A}}}, {{"id": 1, "seed": {B}}}]',
        f'{{"id": 0, "seed": {A}}}\r\n\r\n{{"mlp_seed": "{B}", "id": 1}}\r\n',
        f"{A}\n{B}",
        f"\ufeff{A}\r\n\r\n  {B} \r\n",
        f"# my networks, run 3\n{A} # the hard one\n# 12\n{B}\n",
        f"{A}, {B}\n",
        f"{A} {B}",
        f"{A}\n{B:.18e}\n",
        f"{A},\n{B},\n",
        f"MLP seed\n{A}\n{B}\n",
        f"id,mlp_seed,estimator_seed\n0,{A},1\n1,{B},2\n",
        f",seed\n0,{A}\n1,{B}\n",
        f"Seeds of run 3;;\n;;\nname;Seed;mse\na;{A};0,5\nb;{B};1,5\n;;\n",
        f"id\tseed\n0\t'{A}\n1\t{B}\n",
        f"id   seed\n0    {A}\n1    {B}\n",
        f'seed,note\n"{A:,}","one, two"\n="{B}",\n',
    ],
)
def test_every_usual_form_gives_the_same_seeds(tmp_path, text):
    assert read(tmp_path, text) == [A, B]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seed\n7\n6.31998E+18\n", "line 3.*spreadsheet"),
        ("6.31998E+18\n7\n", "line 1.*spreadsheet"),
        ("seed\n6,31998E+18\n", "spreadsheet"),
        ("[6.319981554997073e+18]", "spreadsheet"),
        ("6319981554997070000\n2392109381927060000\n", "spreadsheet"),
        ("0,7\n1,8\n", "header"),
        ("a,b\n0,7\n", "header"),
        ("seed a,seed b\n1,2\n", "both"),
        ("id,seed\n0,7\n1,\n", "line 3"),
        ("id,seed\n0,1,234\n", "more cells"),
        ("1,234,567", "one seed or several"),
        ("7\n8O\n", "line 2"),
        ("-7\n8\n", "line 1"),
        (f"{float(A):.18e}", "spreadsheet"),
        ("seed\nn/a\n7\n", "line 2"),
        ("name,seed\na,7\nb,8\nTotal,15\n", "not a network"),
        ("7\n#REF!\n", "line 2"),
        ("7.5", "not a seed"),
        ("[7, true]", "not a seed"),
        ("[7, 8", "JSON"),
        ('{"seed": 7}\n{"seed": 8', "JSON.*line 2"),
        ("[0, 7]\n[1, 8]\n", "rows of a table"),
        ("\n", "no seeds"),
    ],
)
def test_a_rounded_or_ambiguous_file_is_refused_with_the_reason(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, text)


def test_utf16_is_refused_with_the_way_forward(tmp_path):
    with pytest.raises(UserError, match="UTF-8"):
        read(tmp_path, "7\n8\n", "utf-16")


@settings(derandomize=True, deadline=None, database=None)
@given(st.text('0123456789,;. \t\n"#[]{}:eE+-seed', max_size=30))
def test_any_text_gives_seeds_or_a_refusal(tmp_path_factory, text):
    try:
        seeds = read(tmp_path_factory.getbasetemp(), text)
    except UserError as error:
        assert "\n" not in str(error)
    else:
        assert seeds and all(isinstance(seed, int) and seed >= 0 for seed in seeds)
