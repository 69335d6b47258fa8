"""Tables that release 0.2 read otherwise. tests/version2 has its results and models of them, named export-*."""

import struct

import numpy as np
import pandas as pd
import pyreadstat


def write_weighted_sav(frame, path, record_index, **metadata):
    """Write an SPSS file whose weight is the variable record `record_index`, counted from 1."""
    pyreadstat.write_sav(frame, path, **metadata)
    content = path.read_bytes()
    path.write_bytes(content[:76] + struct.pack("=i", record_index) + content[80:])
    return path


def write_exports(directory):
    rows = np.arange(60)
    group, age = rows % 3, np.where(rows % 10 == 0, 999, 20 + rows * 7 % 31 + 9 * (rows % 3))
    text = pd.DataFrame(
        {"dose": [f"{5 + row % 12} mg" for row in rows], "area": np.take(["EU", "AS", "AF", "NA"], rows % 4)}
    )
    text.assign(age=age).to_csv(directory / "export.csv", index=False)
    durations = pd.to_timedelta(rows % 19 + 9 * group, unit="h").as_unit("us")
    months = pd.period_range("2020-01", periods=3, freq="M")[group]
    pd.DataFrame({"wait": durations, "month": months}).to_parquet(directory / "export.parquet")
    frame = pd.DataFrame({"w": 1 + group, "age": age, "wait": 3600.0 * np.take([1, 25, 2], group)})
    metadata = {"variable_format": {"wait": "TIME10"}, "variable_value_labels": {"age": {999: "Refused"}}}
    write_weighted_sav(frame, directory / "export.sav", 1, **metadata)
    return {path.name: path for path in directory.glob("export.*")}
