"""Reading the flags that say when a deployment runs."""

import re
from datetime import timedelta
from zoneinfo import available_timezones

from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule

from carscope.errors import InputError, unknown

UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
SHORTEST, LONGEST = 30, 366 * 86400  # seconds
Schedule = CronSchedule | IntervalSchedule


def seconds_in(text: str, flag: str) -> float:
    parts = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", text.strip().lower())
    if not parts or not SHORTEST <= (seconds := float(parts[1]) * UNITS[parts[2]]) <= LONGEST:
        raise InputError(
            f"{flag} cannot be {text!r}. Give a time from 30s to 366d, with s, m, h or d."
        )
    return seconds


def as_time(seconds: float) -> str:
    unit = next((unit for unit in "dhm" if seconds % UNITS[unit] == 0), "s")
    return f"{seconds / UNITS[unit]:g}{unit}"


def schedule_from(cron: str | None, interval: str | None, zone: str | None) -> Schedule | None:
    if zone is not None and zone not in (zones := available_timezones()):
        raise unknown("time zone", zone, sorted(zones))
    if interval is not None:
        every = timedelta(seconds=seconds_in(interval, "--interval"))
        return IntervalSchedule(interval=every, timezone=zone)
    if cron is None:
        if zone:
            raise InputError("--timezone goes with --cron or --interval. Give one of them too.")
        return None
    try:
        # Prefect would take a sixth field for seconds, where others put the seconds first.
        if cron.startswith("@") or len(cron.split()) == 5:
            return CronSchedule(cron=cron, timezone=zone)
    except ValueError:
        pass
    raise InputError(
        f"--cron cannot be {cron!r}. Give minute, hour, day, month and weekday in quotes, such as "
        "'0 2 * * *'."
    )


def in_words(schedule: object) -> str:
    match schedule:
        case CronSchedule():
            return f"at '{schedule.cron}' ({schedule.timezone or 'UTC'})"
        case IntervalSchedule():
            return f"every {as_time(schedule.interval.total_seconds())}"
    return "on the schedule that it had"
