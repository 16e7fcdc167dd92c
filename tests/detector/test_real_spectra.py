"""What spectra is recommended for: faults caught on real machines at a nominal 10%."""

import numpy as np
import pytest

from asdpool import Detector


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")
@pytest.mark.parametrize(
    ("folder", "area", "caught"), [("dcase2023/valve", 0.97, 0.85), ("propeller", 0.92, 0.7)]
)
def test_spectra_ranks_and_catches_real_faults(shared, folder, area, caught):
    data = shared / "audio" / folder
    heard = Detector("spectra", false_alarm_rate=0.1).fit(data / "train").detect(data / "test")
    faulty = np.array(["anomaly" in verdict.path for verdict in heard])
    scores, alarms = np.array([(verdict.anomaly_score, verdict.alarm) for verdict in heard]).T
    assert np.mean(scores[faulty, None] > scores[~faulty]) >= area
    assert alarms[faulty].mean() >= caught
    assert alarms[~faulty].mean() <= 0.15
