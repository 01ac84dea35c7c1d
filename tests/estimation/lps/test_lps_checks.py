"""Each check passes on data from the model and notices its own kind of fault; and the command."""

import json

import numpy as np
import pandas as pd
import pytest
from browser import measure
from click.testing import CliRunner
from lps_trials import short_chains
from scipy.special import expit

import rtiplan as rp
from rtiplan.cli import main

MARKUP = "<b>$x_$</b>"


@pytest.fixture(scope="module")
def trial():
    return rp.simulate_mastery_trial(5, 14, 30, a=0.5, b1=-0.7, seed=9)


@pytest.fixture(scope="module")
def written(trial, tmp_path_factory):
    """The folder that `rtiplan lps` wrote, with every check."""
    folder = tmp_path_factory.mktemp("lps")
    students = trial.students.replace({"sex": {"male": MARKUP, "female": "0 female"}})
    students.rename(columns={"posttest": MARKUP}).to_csv(folder / "students.csv", index=False)
    trial.responses.to_csv(folder / "responses.csv", index=False)
    options = "--covariates pretest,sex --groups school --block block --subset hints --workers 1"
    files = [str(folder / name) for name in ("students.csv", "responses.csv")]
    arguments = ["lps", *files, *options.split(), "--outcome", MARKUP, "--out", str(folder)]
    with short_chains(100, 40):  # there are fourteen fits
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0 and "Average effect" in result.output
    return folder


def test_every_check_passes_on_data_from_the_model(written):
    result = json.loads((written / "result.json").read_text())
    checks = result["checks"]
    assert checks.pop("moderation")["status"] == "skip"  # only the pretest predicts eta
    assert [check["status"] for check in checks.values()] == ["pass"] * 8
    variants = [row["variant"] for row in checks["alternatives"]["table"]]
    assert {"2PL", "3PL", "observed share", "hints above 0"} < set(variants)
    none, _, linear, _ = checks["placebos"]["table"]
    assert linear["b1"] - none["b1"] == pytest.approx(linear["true_b1"], rel=0.3)
    assert linear["b0"] - none["b0"] == pytest.approx(linear["true_b0"], rel=0.15)
    assert result["parameters"]["b1"]["lower"] < -0.7 < result["parameters"]["b1"]["upper"] < 0
    assert rp.load(written / "fit.npz").average_effect.to_dict() == result["average_effect"]
    assert len(pd.read_csv(written / "eta.csv")) == result["counts"]["students"] == 420


def test_the_report_shows_the_papers_figures_and_keeps_text_as_text(written, tmp_path):
    html = (written / "report.html").read_text(encoding="utf-8")
    for page in measure(tmp_path, [(html, 900), (html, 400)]):
        assert "The effect falls as eta rises" in page["text"]
        assert all(f"Figure {number}." in page["text"] for number in range(1, 8))
        assert MARKUP in page["text"] and "b" not in page["tags"]
        assert len(page["images"]) == 11 and all(image["width"] for image in page["images"])
        assert page["overflow"] == page["deadLinks"] == 0


@short_chains(150, 40)
def test_the_checks_notice_skewed_outcomes_a_second_trait_and_drift():
    trial = rp.simulate_mastery_trial(6, 30, 30, seed=10)
    rng, students, responses = np.random.default_rng(0), trial.students, trial.responses
    students = students.assign(posttest=np.exp(students["posttest"]))
    who, item = responses["student"].to_numpy(), responses["item"].to_numpy()
    second = rng.normal(0, 1.2, len(students))[who] * (item % 2 * 2 - 1)
    drift = 0.2 * (responses["order"] - 8)
    chance = expit((1.5 * trial.eta.to_numpy()[who] + second) * (item % 3 > 0) * 1.5 + drift)
    fit = rp.fit_lps(
        students,
        responses.assign(response=rng.random(len(who)) < chance),
        covariates=["pretest"],
    )
    assert "skewness" in rp.check_outcomes(fit).summary
    assert "correlation with the rest" in rp.check_mastery(fit).summary
    assert rp.check_q3(fit).status == "warn"
    order = rp.check_order(fit)
    assert order.status == "warn" and order.table.set_index("term")["mean"]["order"] > 0
    with pytest.raises(rp.RtiplanError, match="no column of numbers 'hint'"):
        rp.check_lps(fit, {"hints": "hint"})
    unrun = rp.check_lps(fit, {"late": lambda rows: rows.order > 1}, refits=False)["alternatives"]
    assert unrun.status == "skip" and "refits=False" in unrun.summary


@short_chains(150, 40)
def test_covariates_that_do_not_predict_eta_get_no_headline(trial):
    students = trial.students.assign(noise=np.random.default_rng(0).normal(size=420))
    fit = rp.fit_lps(students, trial.responses, covariates=["noise"], priors={"b1": (0, 0.2)})
    assert rp.check_identification(fit).status == "warn"
    assert "Do not rely on the slope" in str(fit)
    assert "This trial cannot show how the effect varies" in rp.lps_report(fit, {})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "Give either RESPONSES or --items"),
        ("--items pre* --keep-blocks", "needs --block"),
        ("--items q*", "no column 'q*'"),
        ("--items pre* --prior b1=0,x", "not a valid float"),
        ("--items pre* --treatment teacher", "'teacher' is not binary"),
        ("--items pre* --no-exclusion", "needs --take-up"),
        ("--take-up sex --classes 2", "--classes does not go with --take-up"),
    ],
)
def test_the_command_refuses_without_a_traceback(trial, tmp_path, options, message):
    trial.students.to_csv(file := tmp_path / "students.csv", index=False)
    arguments = ["lps", str(file), *options.split(), "--out", str(tmp_path / "out")]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code and message in result.output and not (tmp_path / "out").exists()
