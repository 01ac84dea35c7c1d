"""Sales and Pane's analysis, on a simulated trial of the size and shape of theirs.

python examples/mastery_trial.py                the results, and the checks that need no refit
python examples/mastery_trial.py report.html    every check, and figures 1 to 7, as well
"""

import sys
from pathlib import Path

import rtiplan as rp

B0, B1 = 0.2, -0.055
MODEL = {
    "covariates": ["pretest", "pretest**2", "ethnicity", "sex", "education"],
    "groups": ["teacher", "school"],
    "block": "block",
}

if __name__ == "__main__":
    page = next((Path(word) for word in sys.argv[1:] if word.endswith(".html")), None)
    students, responses, eta = rp.simulate_mastery_trial(b0=B0, b1=B1, messy=True)
    fit = rp.fit_lps(students, responses, **MODEL)

    print("Section 2.3: what is set aside", fit.set_aside, sep="\n")
    print("\nTable 1", fit.balance.round(2).to_string(index=False), sep="\n")
    print(f"Overall balance: p = {fit.balance_p_value:.2f}")
    print("\nSection 7.1: who masters sections", fit.predictors().round(2), sep="\n")
    print("\nSection 7.2", fit, sep="\n")
    truth = B1 * (eta.quantile(0.75) - eta.quantile(0.25)) / fit.outcome_std
    print(f"The true effect is {B0}, and the true slope per IQR {truth:.3f}.")
    print("The paper found a slope of -0.083 (SD 0.066), with 39% of the variance explained.")

    slope = rp.fit_lps(students, responses, **MODEL, measurement="share").slope_per_iqr
    print(f"\nSection 3: the observed share gives {slope['mean']:.3f} (SD {slope['std']:.3f}).")

    print("\nSection 8")
    checks = rp.check_lps(fit, {"asked for a hint": "hints"}, refits=page is not None)
    print(*checks.values(), sep="\n")
    if page:
        page.write_text(rp.lps_report(fit, checks), encoding="utf-8")
