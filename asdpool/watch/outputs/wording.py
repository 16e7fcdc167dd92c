"""Words that the page and the terminal's display share."""

import time

#: By the type of the event that opens the alarm or outage.
TROUBLES = {
    "raised": "Alarm",
    "sensor-fault": "Sensor fault",
    "silence": "No sound arrives",
}
#: By a window's status.
HEADLINES = {
    "normal": "Normal",
    "abnormal": "Above the threshold, no alarm",
    "alarm": TROUBLES["raised"],
    "sensor-fault": TROUBLES["sensor-fault"],
    "off": "The machine is off",
}


def clock(moment: float) -> str:
    """A time in UTC, for people."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(moment))
