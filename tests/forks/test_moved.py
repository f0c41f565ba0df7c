import pytest
from support.server import Answer, Server
from support.studies import run, write_study

import parcelrun


def test_a_fork_pauses_if_another_model_is_served_than_to_its_parent(tmp_path):
    with Server(lambda n, _: Answer(model="vlm-2024" if n < 2 else "vlm-2025")) as server:
        parent = run(write_study(tmp_path / "old", server.model(), ["history"], actions=2))
        root = parcelrun.fork_study(
            parent.root, "p01-history", step=1, pairs=1, wipe=True, output=tmp_path / "fork"
        )
        with pytest.raises(parcelrun.Halted, match="changed from vlm-2024 to vlm-2025"):
            run(root)
