"""Picking measures from the files. Scores of different tests are never pooled."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import Bools
from rtiplan.estimation.errors import RecordsError
from rtiplan.estimation.reading import cells
from rtiplan.estimation.reading.layouts.matching import title_key
from rtiplan.estimation.reading.sheet import Column, Sheet
from rtiplan.estimation.values import fold

UNBOUNDED = (-np.inf, np.inf)
MOST_OTHER_MEASURES = 8
_NAMING = ("edition", "subject", "measure")
_AREAS = {
    "reading": r"reading|\bread\b|liter|\bela\b|english|language|phon|fluency|dibels|orf\b|compre"
    r"|vocab|decod",
    "maths": r"math|numer|algebra",
    "other": r"behav|writing|speech|science|attendance|social|\bsel\b",
}


class _Measure(NamedTuple):
    name: str
    short: tuple[str, ...]  # other names that it answers to
    titles: frozenset[str]  # of its columns
    product: str
    preferred: bool
    score_range: tuple[float, float]
    scores: int


class Choice(NamedTuple):
    name: str | None
    rows: list[Bools]  # for each sheet
    notes: list[str]
    score_range: tuple[float, float] = UNBOUNDED


class Choices(NamedTuple):
    own: Choice
    also: list[Choice]
    unused: dict[str, int]  # the number of scores of each further measure
    awaited: tuple[str, ...]  # the names in `also` that have no scores yet


def subject_area(name: str) -> str | None:
    """Return "reading", "maths" or "other", where a name's words show just one of them."""
    areas = [area for area, words in _AREAS.items() if re.search(words, fold(name))]
    return areas[0] if len(areas) == 1 else None


def choose_measures(sheets: Sequence[Sheet], wanted: str | None, also: Sequence[str]) -> Choices:
    """Find the rows of the measure that is wanted, or of the only one that `also` leaves."""
    if len(also) > MOST_OTHER_MEASURES:
        raise RecordsError(f"--also (also in Python) takes {MOST_OTHER_MEASURES} measures at most.")
    named = [_name_rows(_named_for_its_file(sheet, also)) for sheet in sheets]
    scored: dict[str, _Measure] = {}
    for each in (each for _, measures in named for each in measures):
        if twin := scored.get(fold(each.name)):  # an older file may have another title for it
            each = each._replace(titles=twin.titles | each.titles, scores=twin.scores + each.scores)
        scored[fold(each.name)] = each
    measures, names = sorted(scored.values()), [names for names, _ in named]
    files = Sheet.join([sheet.keep(np.arange(0)) for sheet in sheets]).name

    def choice(measure: _Measure, notes: list[str], unnamed_too: bool = False) -> Choice:
        accepted = {fold(measure.name), *[""] * unnamed_too}
        rows = [column.where(lambda name: fold(name) in accepted) for column in names]
        return Choice(measure.name, rows, notes, measure.score_range)

    matches = [_matching(measures, name) for name in also]
    rest = [each for each in measures if not any(each in found for found in matches)]
    if not rest and (wanted is None or not measures):
        own = _unnamed(sheets, names, wanted, bool(also))
    else:
        _check_all_named(sheets, names, measures)
        measure, notes = _screener(rest if wanted is None else measures, wanted, files)
        own = choice(measure, [] if also else notes, wanted is None)
    others: dict[str, Choice] = {}
    awaited: list[str] = []
    # Early in a year a file may have no rows yet. Without such a file, the name is a slip.
    empty_files = sum(not len(sheet) for sheet in sheets)
    for name, found in zip(also, matches, strict=True):
        if not found and len(awaited) < empty_files:
            awaited.append(name)
            continue
        # One file may hold the state's tests in several subjects.
        area = subject_area(own.name or "")
        found = [each for each in found if subject_area(each.name) == area] or found
        if len(found) != 1:
            raise RecordsError(
                f"{files}: {name!r} in --also (also in Python) does not name one measure that has "
                f"scores. The measures are: {_names(found or measures) or 'not named'}. Name one "
                "of them, or a file of the scores that holds just one."
            )
        if found[0].name == own.name:
            raise RecordsError(f"{name!r} is the measure itself. Leave it out of --also.")
        others[found[0].name] = choice(found[0], [])
    unused = {each.name: each.scores for each in measures if each.name not in (own.name, *others)}
    return Choices(own, [others[name] for name in sorted(others)], unused, tuple(awaited))


def _named_for_its_file(sheet: Sheet, also: Sequence[str]) -> Sheet:
    """Let `also` name a file, as few files of probes or state tests say what they hold."""
    path = PurePath(re.sub(r" \[.*\]$", "", sheet.name))
    if not {title_key(path.name), title_key(path.stem)} & set(map(title_key, also)):
        return sheet
    edition = Column.constant(path.stem, len(sheet.number_of))
    (part,) = sheet.parts
    # The title of its scores is one of the names that a measure answers to.
    part = part._replace(titles={**part.titles, "score": path.name})
    return replace(sheet, columns={**sheet.columns, "edition": edition}, parts=(part,))


def _unnamed(
    sheets: Sequence[Sheet], names: list[Column], wanted: str | None, beside_others: bool
) -> Choice:
    """Take the scores that name no measure."""
    if wanted is not None and not any(column.filled.any() for column in names):
        raise RecordsError(
            f"{Sheet.join(sheets[:3]).name}: there is no column 'measure' to pick {wanted!r} "
            "from, or it is empty. Leave out --measure (measure in Python)."
        )
    rows = [~column.filled | (not beside_others) for column in names]
    if not any(each.any() for each in rows):
        raise RecordsError("--also names every measure. Name the screener with --measure instead.")
    return Choice(None, rows, [])


def _check_all_named(
    sheets: Sequence[Sheet], names: list[Column], measures: list[_Measure]
) -> None:
    for sheet, column in zip(sheets, names, strict=True):
        if len(sheet) and not column.filled.any():
            raise RecordsError(
                f"{sheet.name} does not say which test its scores are from, and scores of "
                "different tests cannot be pooled. Add a `measure` column, or if they are of "
                f"another test, give the file's name to --also. The other files have: "
                f"{_names(measures)}."
            )


def _screener(
    measures: list[_Measure], wanted: str | None, files: str
) -> tuple[_Measure, list[str]]:
    """Return the one measure that is meant, and a note if a layout's preference settled that."""
    candidates = measures if wanted is None else _matching(measures, wanted)
    preferred = [each for each in candidates if each.preferred]
    if len(candidates) > 1 and preferred and len({each.product for each in candidates}) == 1:
        others = [each for each in candidates if not each.preferred]
        note = f"The scores are {preferred[0].name}. --measure picks another: {_names(others)}."
        if len(preferred) == 1:
            return preferred[0], [note]
        candidates = preferred
    if len(candidates) != 1:
        asked = "" if wanted is None else f"{wanted!r} does not name one measure that has scores; "
        raise RecordsError(
            f"{files}: {asked}the measures are {_names(candidates or measures)}. Scores of "
            "different tests cannot be pooled, so pick one of these with --measure (measure in "
            "Python). --also adds others of the same skill, each on its own scale."
        )
    return candidates[0], []


def _name_rows(sheet: Sheet) -> tuple[Column, list[_Measure]]:
    """Return each row's full name of its measure, and the measures that have a score."""
    (part,) = sheet.parts
    if not any(name in sheet for name in _NAMING):
        return Column.constant("", len(sheet)), []
    columns = [sheet[name].map(lambda text: text.rstrip(".")) for name in _NAMING]
    sizes = [len(column.values) for column in columns]
    codes, kinds = pd.factorize(np.ravel_multi_index([column.codes for column in columns], sizes))
    scored = np.bincount(codes, ~sheet["score"].where(cells.is_no_score), len(kinds))
    texts = [c.texts[at] for c, at in zip(columns, np.unravel_index(kinds, sizes), strict=True)]
    layout, title = part.layout, part.titles["score"]
    ranges = {title_key(name): ends for name, ends in layout.score_ranges.items()}
    measures = []
    for edition, area, test, count in zip(*texts, scored.tolist(), strict=True):
        product = edition or layout.product
        name = test if fold(area) in fold(test) else f"{area}: {test}".removesuffix(": ")
        full = f"{product} {name}".strip() if name or edition else ""
        pieces = map(title_key, (test, *re.split("[()]", test)))
        ends = next((ranges[piece] for piece in pieces if piece in ranges), UNBOUNDED)
        preferred = bool(layout.prefer) and (
            fold(layout.prefer) == fold(test) or fold(title).endswith(f" {fold(layout.prefer)}")
        )
        short = (name, test, area, edition)
        titles = frozenset([title])
        measures.append(_Measure(full, short, titles, product, preferred, ends, int(count)))
    names = Column(codes, np.array([each.name for each in measures], dtype=object))
    return names, [each for each in measures if each.scores and each.name]


def _matching(measures: list[_Measure], wanted: str) -> list[_Measure]:
    """Take the closest kind of match that any measure has. Vendors' names may be cut short."""
    key, words = title_key(wanted), re.findall(r"[^\W_]+", fold(wanted))

    def closeness(measure: _Measure) -> int:
        pieces = [piece for name in measure.short for piece in re.split("[()]", name)]
        together = title_key(" ".join([measure.name, *measure.short, *sorted(measure.titles)]))
        kinds = [
            fold(wanted).rstrip(".") == fold(measure.name),
            key in map(title_key, (measure.name, *measure.short, *measure.titles)),
            measure.product and key in map(title_key, pieces),
            measure.product and all(word in together for word in words),
        ]
        return next((rank for rank, met in enumerate(kinds) if met and key), len(kinds))

    ranks = [closeness(measure) for measure in measures]
    return [each for each, rank in zip(measures, ranks, strict=True) if rank == min(*ranks, 3)]


def _names(measures: Sequence[_Measure]) -> str:
    return ", ".join(each.name for each in measures[:30])
