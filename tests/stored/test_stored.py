"""A study stored in any released format must open whole, for ever. Never remake these bundles."""

import csv
import io
import zipfile
from pathlib import Path

import pytest
from support.studies import csv_rows

import parcelrun
from parcelrun.version import FORMAT


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_it_verifies_and_gives_the_same_rows(number, tmp_path):
    bundle = Path(__file__).with_name(f"format-{number}.zip")
    assert parcelrun.verify_study(bundle).replayed
    parcelrun.report_study(bundle, output=tmp_path)
    stored = csv.DictReader(io.StringIO(zipfile.ZipFile(bundle).read("report/trials.csv").decode()))
    for old, new in zip(stored, csv_rows(tmp_path / "trials.csv"), strict=True):
        assert old.items() <= new.items()
