"""Refusing options that could have no effect on these files, which is likely a slip."""

from collections.abc import Collection, Sequence

import pandas as pd

from rtiplan.estimation.clock import Clock
from rtiplan.estimation.errors import RecordsError
from rtiplan.estimation.reading.sheet import Sheet
from rtiplan.estimation.reading.terms import parse_term
from rtiplan.estimation.reading.timing import DEFAULT_START_MONTH, DateOptions


def no_effect(option: str, why: str, keyword: str = "") -> RecordsError:
    """Return the error for an option, which Python may know by another `keyword`."""
    keyword = keyword or option.replace("-", "_")
    return RecordsError(f"--{option} ({keyword} in Python) has no effect, as {why}. Leave it out.")


def check_date_options(
    measures: Sequence[Sheet], lists: Sequence[Sheet], clock: Clock, dates: DateOptions
) -> None:
    """An order of dates is accepted wherever there are dates: next round's may be ambiguous."""
    scores = measures[0]
    timed = not clock.origin and "time" in scores and scores["time"].filled.any()
    if dates.date_order and not clock.origin:
        raise no_effect("date-order", "the scores have no dates")
    if dates.year_start_month != DEFAULT_START_MONTH and timed:
        raise no_effect("year-start-month", "a year of `time` starts on each whole number")
    if dates.school_year is None:
        return
    if timed:
        raise no_effect("school-year", "the scores have a `time` and no terms")
    undated = [*(sheet.keep(~sheet["date"].filled) for sheet in measures), *lists]
    if not any(map(_lacks_a_year, undated)):
        why = "every test has a date or a school year of its own. It does not pick out a year"
        raise no_effect("school-year", why)


def _lacks_a_year(sheet: Sheet) -> bool:
    given = [sheet[name].where(lambda t: parse_term(t).school_year) for name in ("window", "year")]
    return not (given[0] | given[1]).all()


def check_spell_options(
    spells: Sequence[Sheet],
    subjects: Sequence[str],
    full_minutes: float | None,
) -> None:
    """The columns need only be there: a list of spells may still be empty in the autumn."""
    if subjects and not spells:
        why = "it picks among spells, and there is no --interventions. --measure picks the scores"
        raise no_effect("subject", why, "subjects")
    if full_minutes is not None and not any(
        name in sheet for sheet in spells for name in ("minutes", "session_minutes")
    ):
        raise no_effect("full-minutes", "no file of interventions has a column of minutes")


def check_subgroups(asked: Collection[str], subgroups: pd.DataFrame) -> None:
    """Refuse a subgroup that describes no student."""
    for title in sorted(set(asked) - set(subgroups)):
        why = (
            f"no student has a value of {title!r} in the scores or in --students. The columns of "
            "the interventions describe spells, and make no subgroups"
        )
        raise no_effect("subgroup", why, "subgroups")
