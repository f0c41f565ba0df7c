"""An outside agent on the mock of FireRed, with added nights."""

import pytest
from firered.test_everything import FIRERED, play
from outside.staging import outside_study, store_of
from support.studies import cli, rows, trials

import parcelrun
from parcelrun.evidence.study import Study
from parcelrun.study.status import RunStatus


def test_an_outside_agent_keeps_its_files_through_added_nights(rom, tmp_path):
    script = "while press('LEFT'): pass\nopen('days', 'a').write('|')"
    environment = FIRERED | {"night_every": 2}
    root = outside_study(tmp_path / "study", script, actions=3, environment=environment)
    play(root, rom)
    (trial,) = trials(root).values()
    assert store_of(trial)["days"].content["text"] == "||"
    (row,) = rows(root)
    # It called no helper, and it states no beliefs.
    assert (row["total_cost"], row["cost_upper"], row["memory_errors"]) == (None, None, None)
    status = RunStatus(Study(root))
    status.refresh()
    assert [(each.actions, each.cost) for each in status.trials.values()] == [(3, None)]


@pytest.mark.slow
@pytest.mark.parametrize("saved", ["png", "b'a' + png", "b'ab' + png", "text", "b'\\0' + text"])
def test_a_screenshot_that_it_saved_is_published_only_if_that_is_allowed(rom, tmp_path, saved):
    script = f"""
        import base64
        text = tool("look")[1].encode()
        png = base64.b64decode(text)
        Path("seen").write_bytes({saved})
        press()
    """
    root = outside_study(tmp_path / "study", script, actions=1, environment=FIRERED)
    play(root, rom)
    with pytest.raises(parcelrun.CheckFailed, match="--allow pictures"):
        parcelrun.export_study(root, allow=["paths"])
    assert cli("export", root, "--allow", "pictures").returncode == 0
