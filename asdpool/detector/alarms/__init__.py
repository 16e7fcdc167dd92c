"""The rules that turn windows' scores into alarms."""
