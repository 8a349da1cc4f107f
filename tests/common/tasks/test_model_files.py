import pytest

from efdpc_common.errors import InputError
from efdpc_common.tasks.model_files import load_model


def test_a_table_in_the_place_of_a_model_is_told_what_belongs_there(tmp_path):
    (tmp_path / "north.csv").write_text("x,y\n1,2\n")
    with pytest.raises(InputError, match=r"(?s)north\.csv.*A model was expected here"):
        load_model(tmp_path / "north.csv")
