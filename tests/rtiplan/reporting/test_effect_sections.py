"""What the outputs say of programmes, fading and the design's checks."""

import html
import json
import re

import numpy as np
import pytest
from programme_district import GAINS, by_school, district

import rtiplan as rp
from rtiplan.estimation.clock import SCHOOL_YEAR
from rtiplan.reporting.outputs import output_files


def outputs(records, seats=400, benchmark=0):
    analysis = rp.analyze(records, seats, benchmark)
    files = output_files(analysis)
    page = re.sub(r"<img [^>]*>|<style>.*</style>", "", files["report.html"], flags=re.S)
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())
    return analysis.effect, text, json.loads(files["result.json"])["effect"], page


def test_a_programme_that_does_nothing_is_named_and_priced():
    def programme(spells):
        rare = np.where(spells.index < 4, "Braille tutoring", spells.programme)
        return np.where(rare == "Leveled Readers", "<b>Leveled</b> $1 $2", rare)

    effect, text, result, page = outputs(district(by_school, cost=1400, programme=programme))
    assert "fill every seat" not in text
    assert "Keep Phonics Boost, and fill those seats." in text
    assert "Review <b>Leveled</b> $1 $2, the main programme in 3, 4 and 5." in text
    assert "<b>Leveled" not in page and "Braille" not in text
    phonics = effect.by("programme").loc["Phonics Boost"]
    gain = phonics["mean"] * SCHOOL_YEAR
    assert f"Phonics Boost 2 {gain:.1f}" in text and f"1,400 {1400 / gain:.0f} (" in text
    assert f"best estimate is {effect.mean * SCHOOL_YEAR:.1f} points for a school year" in text
    assert f"About {effect.retained.mean:.0%} of a gain is left" in text
    assert "Lighthouse" not in text
    rows = {row["group"]: row for row in result["by"]["programme"]}
    assert rows["Phonics Boost"]["mean"] == pytest.approx(phonics["mean"])
    assert result["at_cut"]["mean"] == effect.at_cut.mean and result["verdict_stands"]


def test_programmes_that_teachers_chose_between_get_no_finding():
    records = district(lambda school, hidden: hidden > 8, dict.fromkeys(GAINS, 20))
    _, text, _, _ = outputs(records)
    assert text.count("No fair comparison") == 2
    assert "Adds more" not in text and "Review" not in text and "fill every seat" not in text


def test_a_small_programme_does_not_help_on_the_others_evidence():
    def programme(spells):
        return "P" + (spells.student % 12).astype(str)

    # Twelve schools, of which one's programme does nothing.
    gains = dict(zip(GAINS, (14, 0), strict=True))
    records = district(lambda school, hidden: school > 0, gains, 4800, 12, programme=programme)
    effect, text, _, _ = outputs(records, 80)
    idle = effect.by("programme").loc["P0"]
    assert effect.model.effect_is_shown and abs(idle.own_mean) < 3 * idle.own_std
    assert idle["mean"] > idle.own_mean and effect.breakdown("programme").own_sign["P0"] == 0
    assert "fill every seat" not in text


def test_spells_with_no_name_are_no_programme_to_keep_or_review():
    def programme(spells):
        return spells.programme.where(spells.programme != "Leveled Readers")

    effect, text, _, _ = outputs(district(by_school, programme=programme))
    assert not effect.by("programme").compared["Not recorded"]
    assert "fill every seat" not in text and "Record the programme of every seat" in text
    assert "Review" not in text and not any(effect.model.programmes.by_seat)


def test_a_failed_check_takes_the_verdict_off_the_first_screen():
    model = rp.GrowthModel(obs_mean=100, obs_std=30, treat_eff=1)
    scores = model.simulate(6000, [0, 0.3, 0.6], rp.CutScore(), seed=1).scores
    lost = (scores.tier.shift() == 2) & (np.random.default_rng(0).random(len(scores)) < 0.3)
    effect, text, result, _ = outputs(rp.read_records(scores[~lost]), 900, 100)
    assert effect.interval()[0] > 0
    assert (
        "the comparison failed a check" in text
        and "Does one side lose more students? Failed" in text
    )
    assert "raised scores" not in text and "Very sure" not in text and "Keep Tier 2" not in text
    assert result["checks"]["attrition"]["status"] == "warn" and not result["verdict_stands"]
